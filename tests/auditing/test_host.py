from cudalock.host import Gpu, read_host


def test_driver_and_distinct_gpus(nvidia_smi):
    a100 = "echo '535.161.08, NVIDIA A100-SXM4-80GB, 8.0'"
    nvidia_smi(f"{a100}; {a100}; echo '535.161.08, Tesla T4, [N/A]'")
    host = read_host()
    assert host.driver == "535.161.08"
    assert host.gpus == (Gpu("NVIDIA A100-SXM4-80GB", "8.0"), Gpu("Tesla T4", ""))


def test_driver_too_old_to_report_capabilities(nvidia_smi):
    nvidia_smi(
        'case "$1" in *compute_cap*) echo bad field; exit 2;; esac; echo "450.80.02, Tesla K80"'
    )
    assert read_host().gpus == (Gpu("Tesla K80", ""),)


def test_absent(nvidia_smi):
    assert read_host().problem == "nvidia-smi is not installed"


def test_failing(nvidia_smi):
    nvidia_smi("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    host = read_host()
    assert (host.driver, host.gpus) == (None, ())
    assert "version mismatch" in host.problem


def test_hanging(nvidia_smi):
    nvidia_smi("exec sleep 60")
    assert "did not answer" in read_host(timeout=0.1).problem


def test_without_gpus(nvidia_smi):
    nvidia_smi("echo '535.161.08, Tesla T4, 7.5'")
    assert read_host(with_gpus=False).driver is None
