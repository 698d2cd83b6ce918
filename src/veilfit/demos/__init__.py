"""Studies on bundled data. Each module has `run()`, `view(result)` and `draw(result, folder)`.

`run` returns an ordinary result, with what the demo measured under the key `demo`.
"""

from pathlib import Path

DATA = Path(__file__).parent / "data"
