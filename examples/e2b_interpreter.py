#!/usr/bin/env python3
"""Draws a chart with E2B's code interpreter SDK, and saves it here.

sudo spaceport template install code-interpreter-v1
pip install e2b-code-interpreter
eval "$(spaceport env)" && python3 examples/e2b_interpreter.py
"""

import base64
from pathlib import Path

from e2b_code_interpreter import Sandbox

with Sandbox.create() as sandbox:
    sandbox.run_code("import pandas; table = pandas.DataFrame({'n': range(6)})")
    print(sandbox.run_code("table['square'] = table.n ** 2; table").results[0].data)

    (figure,) = sandbox.run_code("table.plot(x='n', title='Squares');").results
    Path("squares.png").write_bytes(base64.b64decode(figure.png))
    print(f"squares.png has a {figure.chart.type.value} chart of {figure.chart.elements[0].points}")
