"""Problem and result files, in NumPy's and MATLAB's formats."""
