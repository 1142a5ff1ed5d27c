//! PyTorch files, NumPy archives and adapters.
