"""This package tells what an artifact is. No other package makes a `Build`."""
