"""Tensor parallelism, with two real processes that share a store."""

import os
from datetime import timedelta

import torch
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

import kvkeep
from comparing import compare
from processes import in_new_processes
from tiny import make_model, take_turn, tokens

PROMPT = tokens(12)


def test_each_process_gets_its_own_heads(store, tmp_path):
    make_model("llama").save_pretrained(tmp_path / "model")
    in_new_processes(run_rank, (tmp_path, 0), (tmp_path, 1))
    with store.snapshot() as snapshot:
        assert {x.model.fields["shard"] for x in snapshot.values()} == {"1 of 2", "2 of 2"}


def run_rank(folder, rank):
    os.environ.update(WORLD_SIZE="2", RANK=str(rank), LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", timedelta(seconds=120), world_size=2, rank=rank
    )
    spread = DistributedConfig(tp_size=2)
    model = AutoModelForCausalLM.from_pretrained(folder / "model", distributed_config=spread)
    with kvkeep.open(folder / "store", durability="none") as store:

        def reused():
            torch.distributed.barrier()
            return take_turn(store, model, PROMPT, "chat", weights="v1").reused

        assert [reused(), reused()] == [0, 11]
        torch.distributed.barrier()
        if rank == 0:
            store.delete("chat")
        assert [reused(), reused()] == [0, 11]
        for expected in (0, 8):
            torch.distributed.barrier()
            assert compare(store, model, tokens(9, 1), own={"weights": "v1"}).reused == [expected]
    torch.distributed.destroy_process_group()
