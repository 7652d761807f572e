add_shared_kernels()
