"""This package reads other tools' environment files and writes the files of a lock."""
