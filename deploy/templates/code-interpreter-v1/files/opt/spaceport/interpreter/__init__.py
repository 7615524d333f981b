"""The server of the template `code-interpreter-v1`, and its Jupyter kernels.

    server -> context -> (Jupyter's protocol) -> python_kernel
                                              -> shell_kernel -> bash, or node with repl.js

The server and a kernel for each language are in the base snapshot, so they start before there is a
sandbox. Whatever belongs to one, such as its variables, comes with each execution: see setting.py.
"""
