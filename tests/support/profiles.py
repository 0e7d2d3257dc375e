"""Write small profiles in the form of PyTorch's."""

import json

BF16 = "c10::BFloat16"
NVJET = "nvjet_tst_128x64_64x4_2x1_v_bz_TNT"
NCCL = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"


class Recorder:
    """Operators follow each other on the host. A kernel follows the last, unless `at` places it."""

    def __init__(self, gpu="NVIDIA H100 80GB HBM3", world_size=2):
        self.header = {
            "deviceProperties": [{"id": 0, "name": gpu}],
            "distributedInfo": {"rank": 0, "world_size": world_size},
        }
        self.events, self.host_us, self.gpu_us = [], 100, 1000

    def event(self, category, name, start_us, length_us, thread=1, **arguments):
        place = {"pid": 0, "tid": thread, "ts": start_us, "dur": length_us}
        self.events.append({"ph": "X", "cat": category, "name": name, **place, "args": arguments})

    def operator(self, name, arguments, category="cpu_op", margin_us=1):
        """Around the next launch."""
        self.event(category, name, self.host_us - margin_us, 2 * margin_us, **arguments)

    def kernel(self, name, length_us, at=None, category="kernel", thread=1, **arguments):
        number = len(self.events)
        self.event(
            "cuda_runtime", "cudaLaunchKernel", self.host_us, 0.5, thread, correlation=number
        )
        start_us = self.gpu_us if at is None else at
        self.event(category, name, start_us, length_us, 7, correlation=number, **arguments)
        self.host_us, self.gpu_us = self.host_us + 10, max(self.gpu_us, start_us + length_us)
        return self

    def gemm(self, m, n, k, length_us, kernel=NVJET, dtype=BF16, **where):
        self.operator("aten::mm", {"Input Dims": [[m, k], [k, n]], "Input type": [dtype] * 2})
        return self.kernel(kernel, length_us, **where)

    def collective(self, name, elements, length_us, ranks=(0, 1), **where):
        facts = {"Collective name": name, "dtype": "BFloat16", "In msg nelems": elements}
        group = {"Group size": len(ranks), "Process Group Ranks": str(list(ranks))}
        self.operator("record_param_comms", facts | group, margin_us=2)
        self.operator(f"nccl:{name}", {}, "user_annotation")
        return self.kernel(NCCL, length_us, **where)

    def save(self, path):
        path.write_text(json.dumps(self.header | {"traceEvents": self.events}, indent=1))
        return path
