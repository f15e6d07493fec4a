"""Numba pipelines without the work that this package's kernels do not need.

Kernels have no closures, `with` blocks, array expressions or reference counts, so the passes for
those are omitted. An inlined function stops at unoptimised LLVM IR: by default it would be turned
into machine code that nothing calls, and then optimised again within each of its callers.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _KernelLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Skip the wrapper. Without this first round, a kernel is up to a tenth slower."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not (function.is_declaration or function.name.startswith("_ZN7cpython")):
                pass_manager, pass_builder = self._codegen._function_pass_manager()
                pass_manager.run(function, pass_builder)

    def _optimize_final_module(self) -> None:
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


class _InlinedLibrary(codegen.JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        """Without machine code, there is no variable to hold the function's environment."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Do nothing: the kernel that inlines the module optimises it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(compiler.CompilerBase):
    library_class: type[codegen.JITCodeLibrary] = _KernelLibrary

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = self.library_class(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()

    def define_pipelines(self) -> list[PassManager]:
        pass_manager = PassManager("reshuffle")
        for compiler_pass in _PASSES:
            pass_manager.add_pass(compiler_pass)
        pass_manager.finalize()
        return [pass_manager]


class InlineCompiler(KernelCompiler):
    library_class = _InlinedLibrary
