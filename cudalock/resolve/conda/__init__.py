"""The conda back end chooses conda packages that fit one toolkit release."""
