from argparse import Namespace

import pytest
from bench_pull import Bench, report
from delay import Delay

from harness import command_line


def test_benchmark_times_every_side_and_checks_its_bytes(server, tmp_path, capsys):
    arguments = Namespace(kvkeep=command_line()[0], mib=1, connections=2)
    bench = Bench(arguments, tmp_path, server.endpoint)
    with Delay(server.port, 0.01) as far:
        rivals = bench.rivals(server.endpoint, far.endpoint)
        for rival in rivals:
            bench.run(rival, timed=False)
            bench.run(rival, timed=True)
    report(bench, rivals)
    printed = capsys.readouterr().out
    assert printed.startswith("1 MiB in ")
    assert all(f"| {rival.name} | {rival.done} |" in printed for rival in rivals)

    bench.digests["layers.0.keys"] = "another"
    with pytest.raises(SystemExit, match="pulled differs"):
        bench.run(rivals[4], timed=True)
