"""The options of TFLite_Detection_PostProcess, which both its converter and `verify` read."""

from __future__ import annotations

from dataclasses import dataclass

from flatbuffers import flexbuffers

from yobx._errors import ConversionError
from yobx.frontend.resource_limits import check_growth
from yobx.tflite.graph import Op

DETECTION_OP = "TFLite_Detection_PostProcess"
_DEFAULTS = {"detections_per_class": 100}
#: A row of the results has four coordinates, a class and a score, in float32.
_ROW_BYTES = 24


@dataclass(frozen=True)
class DetectionOptions:
    """The fields have the names of the FlexBuffer's keys."""

    max_detections: int
    max_classes_per_detection: int
    detections_per_class: int
    num_classes: int
    use_regular_nms: bool
    nms_score_threshold: float
    nms_iou_threshold: float
    #: The divisors of an encoded box's y, x, height and width.
    scales: tuple[float, ...]

    @property
    def rows(self) -> int:
        """The number of rows in each result."""
        return self.max_detections * self.max_classes_per_detection


def detection_options(op: Op) -> DetectionOptions:
    try:
        stored = flexbuffers.GetRoot(op.custom_options).AsMap

        def number(key: str) -> float:
            try:
                return float(stored[key].AsFloat)
            except KeyError:
                return _DEFAULTS.get(key, 0)

        options = DetectionOptions(
            int(number("max_detections")),
            int(number("max_classes_per_detection")),
            int(number("detections_per_class")),
            int(number("num_classes")),
            bool(number("use_regular_nms")),
            number("nms_score_threshold"),
            number("nms_iou_threshold"),
            tuple(number(f"{name}_scale") for name in "yxhw"),
        )
    except Exception as error:  # The decoder checks nothing, so damage raises errors of any class.
        raise ConversionError("its options are damaged") from error
    per_class = options.detections_per_class if options.use_regular_nms else 1
    if min(options.max_classes_per_detection, options.num_classes, per_class) < 1 or options.max_detections < 0:
        raise ConversionError("its numbers of classes and of detections must be positive")
    if not 0 < options.nms_iou_threshold <= 1:
        raise ConversionError("its nms_iou_threshold must be above 0 and at most 1")
    check_growth(options.rows * _ROW_BYTES, "its results")
    return options
