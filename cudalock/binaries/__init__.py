"""This package tells what ELF files say of themselves, and what glibc's loader does with them."""
