"""The flows that look at binaries: verify, doctor, run and explain."""
