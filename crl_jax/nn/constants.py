"""The encoders' fixed numbers."""

from typing import NamedTuple


class Constants(NamedTuple):
    """A model is stored with these, so that a new default does not change what it computes.

    Attributes:
        input_gain: Before the paper's hidden layer. The paper's inputs have about this standard
            deviation, which is small beside the biases, so its network starts nearly linear. Its
            accuracy depends on that.
        leak: Of that layer's leaky ReLU.
        stride: Of the convolutions.
        blurs: Of a pixel's appearance, as shares of the image's longer side.
        linear_gain, square_gain: These bring a useful template to a size that Adam can reach.
        lowest_score: Of a pixel, below the best. It keeps the weights out of the denormal range,
            which is slow on a CPU.
        frame: The image's longer side, in a keypoint's coordinates.
        amount_unit: Of a keypoint's amount.
    """

    input_gain: float = 0.03
    leak: float = 0.2
    stride: int = 2
    blurs: tuple[float, ...] = (0.025, 0.07)
    linear_gain: float = 4.0
    square_gain: float = 0.5
    lowest_score: float = -30.0
    frame: float = 6.0
    amount_unit: float = 16.0
