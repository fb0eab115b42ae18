"""What the results of gfx950's kernels do not show: the shape of their code, and what it costs in the simulator."""

import re
from collections import Counter, defaultdict
from itertools import pairwise, product
from typing import NamedTuple

import pytest
import torch

import tr8
from reference import assert_attention, assert_product, laid_out, random_8bit
from targets import E4M3, FORMAT_NAMES, INT8, Target
from tools.packs import PACKS
from tools.table import TABLE

KERNELS = [kernel.name for kernel in TABLE["gfx950"]]
GEMMS = [name for name in KERNELS if name.startswith("gemm_")]
ATTENTIONS = [name for name in KERNELS if name.startswith("attention_")]
DTYPES = {name: dtype for dtype, name in FORMAT_NAMES.items()}

FULL_RATE_MFMA = r"v_mfma_(i32_(16x16x64|32x32x32)_i8|f32_(16x16x128|32x32x64)_f8f6f4) "
DIRECT_LOAD = r"buffer_load_dwordx4 .* lds$"
TRANSPOSED_READ, PLAIN_READ = "ds_read_b64_tr_b8 ", "ds_read_b128 "


# ---- The listings


class Instruction(NamedTuple):
    address: int
    text: str
    target: int | None  # Of a branch.


def read_listing(name):
    return (PACKS / "gfx950" / f"{name}.listing").read_text()


def parse(listing):
    start = int(re.search(r"^([0-9a-f]+) <.+>:$", listing, re.MULTILINE)[1], 16)
    lines = re.findall(r"^\t(.*?) *// ([0-9A-F]+):[^<\n]*(?:<.+\+(0x[0-9a-f]+)>)?$", listing, re.MULTILINE)
    return [Instruction(int(at, 16), text, start + int(to, 16) if to else None) for text, at, to in lines]


def matching(pattern, code):
    return [instruction for instruction in code if re.match(pattern, instruction.text)]


def reachable(edges, start):
    neighbours = defaultdict(list)
    for source, destination in edges:
        neighbours[source].append(destination)
    seen, frontier = set(), {start}
    while frontier := {after for before in frontier for after in neighbours[before]} - seen:
        seen |= frontier
    return seen


def main_loop(code):
    """Every instruction that lies on a way from the first MFMA back to itself, wherever the compiler has put it."""
    edges = [(a.address, b.address) for a, b in pairwise(code) if not a.text.startswith(("s_branch", "s_endpgm"))]
    edges += [(branch.address, branch.target) for branch in matching("s_c?branch", code)]
    first = matching("v_mfma", code)[0].address
    loop = reachable(edges, first) & reachable(map(reversed, edges), first)
    return [instruction for instruction in code if instruction.address in loop]


def check_main_loop(listing, layouts):
    """`layouts` has a letter for each operand that comes from LDS: k if it lies along K, t if it is transposed."""
    code = parse(listing)
    loop = main_loop(code)
    assert matching(FULL_RATE_MFMA, loop) == matching("v_mfma", code), "an MFMA is slow, or outside the loop"
    assert matching(DIRECT_LOAD, loop), "the loop has no direct load"
    assert bool(matching(TRANSPOSED_READ, loop)) == ("t" in layouts), "the transposed reads do not suit the layout"
    assert bool(matching(PLAIN_READ, loop)) == ("k" in layouts), "the plain reads do not suit the layout"
    assert matching(r"s_waitcnt vmcnt", loop), "the loop never waits for its loads"
    assert not matching(r"s_waitcnt vmcnt\(0\)", loop), "the loop drains its loads"
    assert not matching("v_perm_|v_align|ds_b?permute", loop), "the loop shuffles bytes"


def check_no_scratch(listing):
    assert re.findall(r"\.private_segment_fixed_size: (\d+)", listing) == ["0"], "scratch is reserved"
    assert re.findall(r"\.uses_dynamic_stack: (\w+)", listing) == ["false"], "scratch is used as a stack"


def check_wide_stores(listing):
    """clang 22 lets the data of a wide buffer store be overwritten too soon if its soffset is a register."""
    stores = matching(r"buffer_store_dwordx[34] ", parse(listing))
    assert not [store for store in stores if not re.search(r"\], 0\b", store.text)], "a wide store has an soffset"


@pytest.mark.parametrize("name", KERNELS)
def test_no_scratch_and_no_store_hazard(name):
    check_no_scratch(read_listing(name))
    check_wide_stores(read_listing(name))


@pytest.mark.parametrize("name", GEMMS + ATTENTIONS)
def test_main_loop(name):
    check_main_loop(read_listing(name), name.split("_")[3] if name in GEMMS else "kt")


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (r"16x16x64_i8", "16x16x32_i8", "slow"),
        (r"s_cbranch_\w+", "s_nop", "outside the loop"),
        (r"offen lds", "offen", "no direct load"),
        (r"ds_read_b64_tr_b8", "ds_read_b64", "transposed reads"),
        (r"ds_read_b128", "ds_read_b64_tr_b8", "plain reads"),
        (r"vmcnt\(\d+\)", "", "never waits"),
        (r"s_setprio 0", "s_waitcnt vmcnt(0)", "drains"),
        (r"s_setprio 0", "v_perm_b32 v0, v1, v2, v3", "shuffles"),
        (r"private_segment_fixed_size: 0", "private_segment_fixed_size: 16", "reserved"),
        (r"uses_dynamic_stack: false", "uses_dynamic_stack: true", "stack"),
        (r"s_setprio 0", "buffer_store_dwordx4 v[0:3], v4, s[0:3], s4 offen", "soffset"),
    ],
)
def test_each_check_can_fail(pattern, replacement, complaint):
    def check(listing):
        check_main_loop(listing, "tk")
        check_no_scratch(listing)
        check_wide_stores(listing)

    with pytest.raises(AssertionError, match=complaint):
        check(re.sub(pattern, replacement, read_listing("gemm_int8_int8_tk_256x256")))


# ---- The simulator's counters


def count(name, op, *args, **kwargs):
    with tr8.simulate("gfx950") as run:
        op(*args, **kwargs)
    assert [launch.kernel for launch in run.launches] == [name]
    return run.launches[0].counters


def count_gemm(name, k, **options):
    """Of one whole tile, with scales and a bias."""
    _, x_format, y_format, layouts, config = name.split("_")
    n, m = map(int, config.split("x"))
    a = laid_out(random_8bit((m, k), DTYPES[y_format]), column_major=layouts[1] == "t")
    b = laid_out(random_8bit((k, n), DTYPES[x_format]), column_major=layouts[0] == "k")
    return count(name, tr8.gemm, a, b, torch.rand(m, 1), torch.rand(1, n), bias=torch.rand(n), config=config, **options)


def count_attention(name, keys):
    """Of one whole tile of queries."""
    _, qk_format, dim, config, *key_scales = name.split("_")
    queries, dim = int(config.split("x")[0]), int(dim[1:])
    q, k = (random_8bit((1, 1, length, dim), DTYPES[qk_format]) for length in (queries, keys))
    # Logits of about 1, as models have. Those in the thousands take a longer way through the softmax.
    k_scale = torch.rand(1, 1, keys if key_scales else 1, 1) / q.float().var()
    return count(name, tr8.attention, q, k, random_8bit(k.shape, E4M3), k_scale=k_scale)


def count_kernel(name, length):
    return (count_gemm if name in GEMMS else count_attention)(name, length)


@pytest.mark.parametrize("name", GEMMS + ATTENTIONS)
def test_no_bank_conflicts(name):
    assert count_kernel(name, 600).lds_conflict_cycles == 0


@pytest.mark.parametrize("name", GEMMS)
def test_operands_are_loaded_once(name):
    short, long = count_gemm(name, 256), count_gemm(name, 1280)
    assert long.bytes_loaded - short.bytes_loaded == 1024 * sum(map(int, name.split("_")[-1].split("x")))


@pytest.mark.parametrize("out_dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("name", GEMMS)
def test_results_are_stored_16_bytes_a_lane(name, out_dtype):
    mnemonics = count_gemm(name, 128, out_dtype=out_dtype).instructions
    assert [mnemonic for mnemonic in mnemonics if "store" in mnemonic] == ["global_store_dwordx4"]


def matrix_cycles(mnemonic):
    """The matrix unit does 1024 8-bit multiply-adds a cycle."""
    shape = re.match(r"v_mfma_.32_(\d+)x(\d+)x(\d+)", mnemonic)
    return torch.Size(map(int, shape.groups())).numel() // 1024 if shape else 0


@pytest.mark.parametrize(
    ("name", "limit"),
    [(name, 0.12) for name in GEMMS if name.endswith("256x256")]
    + [(name, 0.5 if "d128" in name else 0.75) for name in ATTENTIONS],
)
def test_other_instructions_per_matrix_cycle(name, limit):
    """For one wave and 128 more of K, or 128 more keys. With -s, it prints the figures of docs/gfx950.md."""
    waves = next(kernel.threads for kernel in TABLE["gfx950"] if kernel.name == name) // 64
    step = Counter(count_kernel(name, 640).instructions) - Counter(count_kernel(name, 512).instructions)
    cycles = sum(matrix_cycles(mnemonic) * times for mnemonic, times in step.items()) // waves
    kinds = Counter()
    for mnemonic, times in step.items():
        kinds["mfma" if matrix_cycles(mnemonic) else mnemonic.split("_")[0]] += times // waves
    ratio = (kinds.total() - kinds["mfma"]) / cycles
    print(f"\n{name}: {cycles} matrix cycles, {dict(sorted(kinds.items()))}, {ratio:.3f}")
    assert ratio <= limit


def test_a_causal_mask_skips_the_tiles_that_a_wave_cannot_see():
    q, k, v = (random_8bit((1, 1, 512, 64), E4M3) for _ in "qkv")
    full, causal = (count("attention_e4m3_d64_256x128", tr8.attention, q, k, v, causal=c) for c in (False, True))
    mfma = "v_mfma_f32_32x32x64_f8f6f4"
    assert causal.instructions[mfma] / full.instructions[mfma] == (1 + 2 + 3 + 4) / 16


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float8_e8m0fnu], ids=str)
def test_key_scales_of_any_format_go_straight_to_lds(dtype):
    target = Target("simulator")
    q, k, v = (random_8bit((1, 1, 700, 64), E4M3) for _ in "qkv")
    k_scale = (torch.rand(1, 1, 700, 3) + 0.25).to(dtype)[..., 1:2]
    out = target.run(tr8.attention, q, k, v, k_scale=k_scale, causal=True)
    assert_attention(target, out, q.double(), k.double() * k_scale.float(), v.double(), causal=True)
    width = {1: "ubyte", 2: "ushort", 4: "dword"}[dtype.itemsize]
    assert f"global_load_lds_{width}" in target.launches[0].counters.instructions


# ---- Chosen workgroups


def run_workgroups(pick, op, *args, **kwargs):
    with tr8.simulate("gfx950", workgroups=pick) as run:
        result = op(*args, **kwargs)
    (launch,) = run.launches
    assert launch.kernel.startswith(op.__name__)
    return result


def backwards(workgroups):
    return range(workgroups - 1, -1, -1)


def last(workgroups):
    return [workgroups - 1]


def assert_order_is_immaterial(op, *args, **kwargs):
    results = [run_workgroups(pick, op, *args, out_dtype=torch.float32, **kwargs) for pick in (range, backwards)]
    assert torch.equal(*(result.view(torch.int32) for result in results))
    return results[0]


@pytest.mark.parametrize("config", sorted({name.split("_")[-1] for name in GEMMS}))
def test_gemm_in_reverse_gives_the_same_bits(config):
    a, b = random_8bit((3, 300, 272), E4M3), random_8bit((3, 272, 1104), E4M3)
    assert_product(Target("simulator"), assert_order_is_immaterial(tr8.gemm, a, b, config=config), a, b)


def test_attention_in_reverse_gives_the_same_bits():
    q, k, v = (random_8bit((1, 19, 300, 64), E4M3) for _ in "qkv")  # Two heads for each XCD, and three left over.
    out = assert_order_is_immaterial(tr8.attention, q, k, v, causal=True)
    assert_attention(Target("simulator"), out, q.double(), k.double(), v.double(), causal=True)


def sparse(shape, strides, dtype):
    """Spans more than 2^32 bytes, of which only the pages that are written take memory."""
    tensor = torch.empty_strided(shape, strides, dtype=dtype)
    assert tensor.untyped_storage().nbytes() > 2**32
    return tensor


def test_an_output_beyond_4_gib():
    a, b = random_8bit((2**15 + 256, 16), INT8), random_8bit((16, 2**15), INT8)
    out = sparse((len(a), 2**15), (2**15, 1), torch.int32)
    run_workgroups(last, tr8.gemm, a, b, out=out, config="256x256")
    assert_product(Target("simulator"), out[-256:, -256:], a[-256:], b[:, -256:])


@pytest.mark.parametrize(("config", "column_major"), list(product(["256x256", "128x128"], [False, True])))
def test_an_operand_beyond_4_gib(config, column_major):
    """Its rows, or its columns, are as far apart as they may be. Only the last 16 of them are written, and matter."""
    far = sparse((1280, 64), (2**22, 1), INT8)
    far[-16:] = random_8bit((16, 64), INT8)
    if column_major:
        a, b = far.T, torch.cat([torch.zeros(1264, 48, dtype=INT8), random_8bit((16, 48), INT8)])
    else:
        a, b = far, random_8bit((64, 48), INT8)
    out = run_workgroups(last, tr8.gemm, a, b, config=config)
    assert_product(Target("simulator"), out[-16:], a[-16:], b)


def test_keys_and_values_beyond_4_gib():
    q = random_8bit((1, 3, 40, 64), E4M3)
    k, v = (sparse((1, 3, 200, 64), (0, 2**31, 64, 1), E4M3).copy_(random_8bit((3, 200, 64), E4M3)) for _ in "kv")
    out = run_workgroups(last, tr8.attention, q, k, v, out_dtype=torch.float32)
    assert_attention(Target("simulator"), out[:, 2:], *(x[:, 2:].double() for x in (q, k, v)))
