"""The kinds of work that programs are made of. Each holds its vector code beside its NumPy reference."""
