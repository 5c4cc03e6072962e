"""The line for each request, and the metrics that add the lines up."""

import re
from pathlib import Path

from harness import Server, kvkeep, text, until

LINE = r"(\d+) tokens, (\d+) reused \((\d+) from the store\), (\d+) computed"
KEY = "a-secret-key"


def test_lines_and_metrics_agree_with_the_server_and_the_store(store: Path, tmp_path: Path) -> None:
    (tmp_path / "keys").write_text(f"{KEY}\n")
    prompt = text(300)
    flags = ["--metrics", "--api-key-file", tmp_path / "keys"]
    with Server("llama", *flags, store=store, key=KEY, options=["--budget", "1G"]) as server:
        server.complete(prompt)
        server.stop()
        server.start()
        timings = [
            server.complete(p)["timings"] for p in [prompt + text(50, 1), prompt[:200] + "e"]
        ]
        counts = [[*map(int, re.findall(LINE, line)[0])] for line in server.lines(LINE, 2)]
        assert [[reused, computed] for _, reused, _, computed in counts] == [
            [timing["cache_n"], timing["prompt_n"]] for timing in timings
        ]
        assert counts[0][2] >= 300

        server.lines("stored slot", 1)
        metrics = server.metrics()
        names = ["prompt", "reused", "restored", "computed"]
        totals = [metrics[f"kvkeep_{name}_tokens_total"] for name in names]
        assert totals == [sum(column) for column in zip(*counts, strict=True)]
        assert sum(v for k, v in metrics.items() if k.startswith("kvkeep_requests_total{")) == 2
        assert metrics["kvkeep_stored_tokens_total"] > 0
        assert (metrics["kvkeep_faults_total"], metrics["kvkeep_store_up"]) == (0, 1)
        assert metrics["kvkeep_store_budget_bytes"] == 1 << 30
        assert "llamacpp:prompt_tokens_total" in metrics
        until(
            lambda: (
                server.metrics()["kvkeep_store_live_bytes"] == kvkeep("show", store)["live_bytes"]
            )
        )

        page = server.request("GET", "/metrics").body.decode()
        assert {re.split("[ {]", name)[0] for name in metrics} == set(
            re.findall(r"# TYPE (\S+)", page)
        )
        for headers in {}, {"Authorization": "Bearer wrong"}:
            refused = server.request("GET", "/metrics", None, headers)
            assert (refused.status, b"kvkeep" in refused.body) == (401, False)
        told = "\n".join(server.lines()) + page
        assert KEY not in told
        assert not any(prompt[i : i + 8] in told for i in range(290))


def test_metrics_need_no_flag_but_still_the_key(store: Path) -> None:
    with Server("llama", store=store, key=KEY, environment={"LLAMA_API_KEY": KEY}) as server:
        assert {name.split("_")[0] for name in server.metrics()} == {"kvkeep"}
        assert server.request("GET", "/metrics", None, {}).status == 401
        for name in "Cookie", "Authorization":  # so long that the server stops before the key
            assert server.request("GET", "/metrics", None, {name: "a" * 9000}).status == 400


def test_router_has_metrics_with_no_model_named(store: Path, tmp_path: Path) -> None:
    with Server(None, "--models-dir", tmp_path, store=store) as server:
        assert server.metrics()["kvkeep_store_up"] == 1
