"""The model of the examples. Yours goes in its place."""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy


class SmallNetwork(nn.Sequential):
    def __init__(self, classes: int) -> None:
        layers = nn.Conv3d(3, 16, 3, (1, 2, 2)), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten()
        super().__init__(*layers, nn.Linear(16, classes))

    def forward(self, inputs: Tensor, labels: Tensor, receipt) -> dict[str, Tensor]:
        logits = super().forward(inputs.transpose(1, 2) / 255)  # inputs are uint8 [B, T, 3, H, W]
        # On several ranks, the weight makes up for unequal shares of a batch. On one, it is 1.
        return {"loss": cross_entropy(logits, labels) * receipt.weight}
