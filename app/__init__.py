"""kernelface: self-hosted face recognition with kernel methods."""
