"""What ELF files say of themselves, and what glibc's loader does with them."""
