import re

import torch

from tools.packs import ROOT


def test_the_readme_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], names)
    expected = names["x"] @ names["w"]
    assert (names["y"] - expected).norm() < 0.02 * expected.norm()
    assert [
        launch.kernel.startswith("gemm" if torch.cuda.is_available() else "portable_gemm")
        for launch in names["run"].launches
    ] == [True]
