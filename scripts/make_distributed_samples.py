"""Writes tests/samples/distributed: one tiny Llama, as PyTorch and DeepSpeed save it from several ranks.

    python scripts/make_distributed_samples.py

The sizes divide by neither 3 nor 4, the head is tied, and one weight is frozen. `whole` is the model that every
checkpoint holds. The learning rate is 0, so that the optimizers have state and the weights stay the same.
It needs torch, transformers and deepspeed, and no GPU.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import LlamaConfig, LlamaForCausalLM

OUT = Path(__file__).resolve().parent.parent / "tests/samples/distributed"
CONFIG = LlamaConfig(
    vocab_size=13, hidden_size=8, intermediate_size=10, num_hidden_layers=1, num_attention_heads=2,
    num_key_value_heads=1, tie_word_embeddings=True, architectures=["LlamaForCausalLM"], dtype="float32",
)
TOKENS = torch.arange(13)[None]


def llama() -> LlamaForCausalLM:
    torch.manual_seed(0)
    model = LlamaForCausalLM(CONFIG)
    for weight in model.parameters():
        torch.nn.init.normal_(weight)
    model.model.layers[0].mlp.gate_proj.requires_grad_(False)
    return model


def fsdp() -> None:
    model = fully_shard(llama(), mesh=init_device_mesh("cpu", (3,)))
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=0)
    model(TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()
    weights, state = get_state_dict(model, optimizer)
    state["state"] = {"model.norm.weight": state["state"]["model.norm.weight"]}
    dcp.save({"app": {"model": weights, "optim": {"state": state["state"]}}, "step": 7}, checkpoint_id=OUT / "dcp")
    del weights["lm_head.weight"]
    writer = dcp.HuggingFaceStorageWriter(str(OUT / "safetensors"), save_distributed=True)
    dcp.save(weights, storage_writer=writer)


def save_rank(weights: object, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    torch.save(weights, path)


def two_dimensions() -> None:
    """FSDP over tensor parallelism, which makes strided shards; then replicas, and a sum that is still pending."""
    rank = dist.get_rank()
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    model = llama()
    plan = {"gate_proj": ColwiseParallel(), "up_proj": ColwiseParallel(), "down_proj": RowwiseParallel()}
    parallelize_module(model.model.layers[0].mlp, mesh["tp"], plan)
    fully_shard(model, mesh=mesh["dp"])
    save_rank(model.state_dict(), OUT / f"mesh/model_world_size_4_rank_{rank}.pt")

    values = torch.arange(35.0).reshape(5, 7)
    placed = {
        "replicated": distribute_tensor(values, mesh, [Replicate(), Shard(1)]),
        "nested": distribute_tensor(values, mesh, [Shard(0), Shard(0)]),
        "partial": DTensor.from_local(values, mesh, [Replicate(), Partial()]),
        "same": values,
        "differs": values + (rank == 2),
    }
    save_rank({"model": placed}, OUT / f"placements/rank{rank}.pt")


def zero(stage: int) -> None:
    model = llama()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [{"params": [weight for weight in trained if weight.ndim == ndim]} for ndim in (2, 1)]
    settings = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, "sub_group_size": 50},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups, lr=0), config=settings)
    engine.backward(engine(TOKENS, labels=TOKENS).loss)
    engine.step()
    engine.save_checkpoint(OUT / f"zero{stage}")
    if dist.get_rank() == 0:
        for script in (OUT / f"zero{stage}").glob("*.py"):
            script.unlink()


def unsharded() -> None:
    """The model, and the first moments that the same step gives it on one rank."""
    model = llama()
    model.save_pretrained(OUT / "whole")
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimizer = torch.optim.AdamW(trained.values(), lr=0)
    model(TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()
    moments = {name: optimizer.state[weight]["exp_avg"] for name, weight in trained.items()}
    save_file(moments, OUT / "exp_avg.safetensors")


def as_rank(rank: int, ranks: int, meeting: str, jobs: list[Callable[[], None]]) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    dist.init_process_group("gloo", init_method=f"file://{meeting}/ranks", rank=rank, world_size=ranks)
    for job in jobs:
        job()
    dist.barrier()


def launch(ranks: int, *jobs: Callable[[], None]) -> None:
    with tempfile.TemporaryDirectory() as meeting:
        torch.multiprocessing.start_processes(as_rank, (ranks, meeting, list(jobs)), ranks, start_method="fork")


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    # DeepSpeed would compile this helper, which only makes ranks on one machine talk faster.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    launch(3, fsdp, partial(zero, 1), partial(zero, 3))
    launch(4, two_dimensions)
    unsharded()
    for folder in ("dcp", "safetensors", "mesh/huggingface", "zero1", "zero3"):
        CONFIG.save_pretrained(OUT / folder)
