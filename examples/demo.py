"""What `./dev demo` shows: two kernels, and then a language model that runs on tr8."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

import tr8
from tr8._runtime import has_kernels

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "In one sentence, what is a matrix?"

ON_GPU = has_kernels(torch.device("cuda", 0))
DEVICE = "cuda" if ON_GPU else "cpu"


def running() -> AbstractContextManager[tr8.Trace]:
    return tr8.trace() if ON_GPU else tr8.simulate("gfx950")


def show(title: str, call: Callable[[], Tensor], expected: Tensor) -> None:
    with running() as run:
        out = call()
    launch = run.launches[-1]
    print(f"\n{title}\n  kernel: {launch.kernel} on {launch.target}")
    if launch.counters:
        print(f"  transposed reads, counted in the simulator: {launch.counters.instructions['ds_read_b64_tr_b8']}")
    print(f"  relative error against PyTorch in float64: {(out - expected).norm() / expected.norm():.2g}")


def show_kernels() -> None:
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8, device=DEVICE) for shape in [(512, 1024), (1024, 512)])
    show("int8 GEMM, 512 x 512 x 1024, with a row-major B and no copy", lambda: tr8.gemm(a, b), a.double() @ b.double())

    q, k, v = (torch.randn(1, heads, 512, 128, device=DEVICE).to(torch.float8_e4m3fn) for heads in (8, 2, 2))
    expected = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True, enable_gqa=True)
    show("fp8 causal attention, 8 heads on 2, 512 tokens", lambda: tr8.attention(q, k, v, causal=True), expected)


def attend(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, scaling: float, **_: Any) -> tuple[Tensor, None]:
    """For one sequence with no padding: a whole prompt, or one more token."""
    out = tr8.scaled_dot_product_attention(
        q, k, v, mask, is_causal=q.shape[2] > 1, scale=scaling, enable_gqa=True, force=True
    )
    return out.transpose(1, 2).contiguous(), None


def report(title: str, model: Any, tokenizer: Any) -> None:
    text = tokenizer(topics["execmodel"], return_tensors="pt").input_ids[:, :512].to(DEVICE)
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": PROMPT}], add_generation_prompt=True, return_tensors="pt", return_dict=True
    ).to(DEVICE)
    size = sum(tensor.nbytes for tensor in [*model.parameters(), *model.buffers()])
    print(f"\n{title}\n  size: {size / 1e6:.0f} MB")
    print(f"  perplexity on 512 tokens of Python's manual: {model(text, labels=text).loss.exp():.2f}", flush=True)
    answer = model.generate(**chat, max_new_tokens=32, do_sample=False)[0, chat.input_ids.shape[1] :]
    print(f"  {PROMPT} {tokenizer.decode(answer, skip_special_tokens=True)}", flush=True)


def show_model() -> None:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    except OSError as error:
        print(f"\nThe second part needs the network, to download {MODEL}:\n  {str(error).splitlines()[0]}")
        return
    report(f"{MODEL} in bf16", model.to(DEVICE), tokenizer)

    transformers.AttentionInterface.register("tr8", attend)
    model.set_attn_implementation("tr8")
    with running() as run:
        report("The same with fp8 linear layers and int8 attention", tr8.quantize_model(model), tokenizer)
    counts = Counter(launch.kernel.split("_")[0] for launch in run.launches)
    print(f"  launches on {run.launches[0].target}: {counts['gemm']} of gemm, {counts['attention']} of attention")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(
        f"On {torch.cuda.get_device_name()}."
        if ON_GPU
        else "No GPU with a pack here, so gfx950 code runs in the simulator."
    )
    show_kernels()
    show_model()
