"""OLD-API: import this from cudalock.classify.toolkits."""

from cudalock.classify.toolkits import metapackage_rows as metapackage_rows
