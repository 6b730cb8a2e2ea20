"""The pip back end chooses wheels that fit one toolkit release."""
