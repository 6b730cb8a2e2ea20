"""This package reads which packages a venv or conda prefix holds."""
