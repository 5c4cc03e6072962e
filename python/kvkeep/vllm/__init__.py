"""A disk cache for vLLM. `--kv-transfer-config` turns it on; see docs/vllm.md."""

from .connector import KvkeepConnector

__all__ = ["KvkeepConnector"]
