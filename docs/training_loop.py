"""Train a toy generator, and score it after each epoch with `bench.Evaluator`.

Usage: python docs/training_loop.py DIRECTORY, where DIRECTORY has a manifest.csv with the columns
image, writer and text.
"""

import csv
import sys
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from torchvision.transforms.functional import to_tensor

import bench

HEIGHT = 32
Row = dict[str, str]


class ToyGenerator(nn.Module):
    """Adds a correction, which depends on the writer, to an image of the printed text."""

    def __init__(self, writers: list[str]) -> None:
        super().__init__()
        self.writers = writers
        self.styles = nn.Embedding(len(writers), 8)
        self.encoder = nn.Conv2d(1, 8, 5, padding=2)
        self.decoder = nn.Conv2d(8, 1, 5, padding=2)

    def forward(self, printed: Tensor, writers: list[str]) -> Tensor:
        styles = self.styles(torch.tensor([self.writers.index(writer) for writer in writers]))
        hidden = torch.relu(self.encoder(printed) + styles[:, :, None, None])
        return torch.tanh(2 * printed + self.decoder(hidden))


def pad_batch(images: list[Image.Image]) -> Tensor:
    """Return (N, 1, HEIGHT, max width) in [-1, 1], padded with zeros at the right."""
    lines = [2 * to_tensor(image).permute(2, 0, 1) - 1 for image in images]
    return pad_sequence(lines, batch_first=True).permute(0, 2, 3, 1)


def collate_rows(rows: list[Row]) -> dict[str, Any]:
    targets, printed, font = [], [], ImageFont.load_default(HEIGHT - 8)
    for row in rows:
        line = Image.open(row["image"]).convert("L")
        targets.append(line.resize((max(1, line.width * HEIGHT // line.height), HEIGHT)))
        text_image = Image.new("L", (round(font.getlength(row["text"])) + 8, HEIGHT), 255)
        ImageDraw.Draw(text_image).text((4, 0), row["text"], 0, font)
        printed.append(text_image.resize(targets[-1].size))
    return {
        "printed": pad_batch(printed),
        "targets": pad_batch(targets),
        "widths": [image.width for image in targets],
        "writers": [row["writer"] for row in rows],
        "texts": [row["text"] for row in rows],
    }


def train_generator(directory: Path, epoch_count: int = 3, **options: Any) -> list[bench.Record]:
    """Return each epoch's record. `options` go to `bench.Evaluator`."""
    with (directory / "manifest.csv").open(encoding="utf-8", newline="") as file:
        rows = [row | {"image": str(directory / row["image"])} for row in csv.DictReader(file)]
    train_rows: Any = rows[0::2]
    validation_rows: Any = rows[1::2]
    model = ToyGenerator(sorted({row["writer"] for row in rows}))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    real = bench.Images(
        [row["image"] for row in validation_rows], [row["writer"] for row in validation_rows]
    )
    evaluator = bench.Evaluator(real, metrics=["hwd"], value_range=(-1, 1), **options)
    records = []
    for epoch in range(epoch_count):
        for batch in DataLoader(train_rows, 8, shuffle=True, collate_fn=collate_rows):
            images = model(batch["printed"], batch["writers"])
            optimizer.zero_grad()
            nn.functional.l1_loss(images, batch["targets"]).backward()
            optimizer.step()

        for batch in DataLoader(validation_rows, 8, collate_fn=collate_rows):
            with torch.no_grad():
                images = model(batch["printed"], batch["writers"])
            evaluator.update(images, batch["writers"], batch["texts"], widths=batch["widths"])
        records.append(evaluator.compute())
        evaluator.reset()
        print(f"epoch {epoch}: HWD {records[-1]['scores']['hwd']['value']:.3f}")
    return records


if __name__ == "__main__":
    torch.manual_seed(0)
    train_generator(Path(sys.argv[1]), backbones="imagenet")
