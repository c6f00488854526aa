"""What skl2onnx looks for on an estimator."""

from typing import Any


class OnnxHooks:
    """A mixin for `BaseMLP`."""

    def onnx_parser(self: Any) -> Any:
        """skl2onnx calls this just after it declares our operator, which we turn into its own."""
        twin = self.to_sklearn()
        if twin.out_activation_ == "exp":
            raise ValueError("skl2onnx has no Poisson output; use fastmlp.interop.onnx.to_onnx")

        def parser(scope: Any, inputs: Any) -> None:
            operator = list(scope.operators.values())[-1]
            operator.type, operator.raw_operator = f"Sklearn{type(twin).__name__}", twin

        return parser
