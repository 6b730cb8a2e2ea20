"""OLD-API: import these from cudalock.classify.toolkits."""

from cudalock.classify.toolkits import metapackage_wheels as metapackage_wheels
from cudalock.classify.toolkits import wheel_row as wheel_row
