"""Where the programs under test are, and the settings that keep them on the user's indexes."""

import os
import sys
from pathlib import Path

TOOLS = Path(sys.executable).parent
VARIABLES = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
    "UV_PYTHON_DOWNLOADS": "never",
}
