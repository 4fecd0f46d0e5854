"""NVTX ranges, as a tool sees them. It needs no GPU: a small library stands in for Nsight."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mezzo._libraries import libraries_of

TOOL = """
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static int push(const char* name) { return printf("[%s", name); }
static int pop(void) { return printf("]"); }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_of) {
  const NvtxExportTableCallbacks* callbacks = table_of(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable functions;
  unsigned count;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
  *functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
  *functions[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
"""
PROGRAM = """
from mezzo import nn, ones, profiler
model, x = nn.Sequential(nn.Identity(), nn.Tanh()), ones(2)
with profiler.emit_nvtx(), profiler.record_function("mine"):
    model(x)
model(x)
"""


def test_ranges_modules_ops_and_primitives_nest(tmp_path):
    nvcc = shutil.which("nvcc")
    if nvcc is None or libraries_of("libmezzo_tracing.so") is None:
        pytest.skip("NVTX is not installed")
    (tmp_path / "tool.c").write_text(TOOL)
    headers = Path(nvcc).resolve().parents[1] / "include"
    build = ["cc", "-shared", "-fPIC", f"-I{headers}", "tool.c", "-o", "tool.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    environment = os.environ | {"NVTX_INJECTION64_PATH": str(tmp_path / "tool.so")}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
    assert printed == "[mine[module[0][1[tanh[map]]]]]"
