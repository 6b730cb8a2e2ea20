"""Tiny libraries with the names, versions and run paths of NVIDIA's and torch's."""

NEW_SYMBOL = "__nvJitLinkGetErrorLogSize_12_9"
JITLINK = "nvidia/nvjitlink/lib/libnvJitLink.so.12"
CUSPARSE = "nvidia/cusparse/lib/libcusparse.so.12"
# c10::Error::Error(SourceLocation, std::string), under each of libstdc++'s two ABIs.
OLD_ABI = "_ZN3c105ErrorC1ENS_14SourceLocationESs"
NEW_ABI = "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


class Miniature:
    def __init__(self, gcc):
        self.gcc = gcc
        self.old_jitlink = gcc.cuda("libnvJitLink.so.12", ["nvJitLinkVersion"])
        self.jitlink = gcc.cuda("libnvJitLink.so.12", ["nvJitLinkVersion", NEW_SYMBOL])
        self.cusparse = gcc.cuda(
            "libcusparse.so.12",
            ["cusparseCreate"],
            imports=[NEW_SYMBOL],
            needs=[self.jitlink],
            runpath="$ORIGIN/../../nvjitlink/lib",
        )

    def install(self, prefix, jitlink="12.9.86"):
        library = self.jitlink if jitlink.startswith("12.9") else self.old_jitlink
        prefix.wheel("nvidia-cusparse-cu12", "12.5.10.65", {CUSPARSE: self.cusparse})
        prefix.wheel("nvidia-nvjitlink-cu12", jitlink, {JITLINK: library})

    def program(self, **paths):
        """It exits with what cuSPARSE returns, having bound every symbol."""
        source = "int cusparseCreate(void); int main(void) { return cusparseCreate(); }"
        return self.gcc.program([self.cusparse], source, **paths)

    def c10(self, symbol):
        return self.gcc.library("libc10.so", [symbol])

    def extension(self, symbol):
        return self.gcc.library("", ["PyInit__C"], imports=[symbol], needs=[self.c10(symbol)])
