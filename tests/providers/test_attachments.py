import base64
import io
import os

import pytest
from PIL import Image
from pypdf import PdfWriter

from pointsman.core.errors import InputError
from pointsman.providers.attachments import MAX_BYTES, attach, encoded, estimate_tokens


def image(width=8, height=8, kind="PNG"):
    content = io.BytesIO()
    Image.new("L", (width, height)).save(content, kind)
    return content.getvalue()


def pdf(pages):
    writer, content = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(600, 800)
    writer.write(content)
    return content.getvalue()


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp", "pdf"])
def test_the_type_comes_from_the_content(kind, tmp_path, monkeypatch):
    content = pdf(1) if kind == "pdf" else image(kind=kind)
    (tmp_path / "scan.txt").write_bytes(content)
    monkeypatch.chdir(tmp_path)
    from_file, from_bytes = attach("scan.txt"), attach(content)
    monkeypatch.chdir(tmp_path.parent)
    assert (from_file.name, from_file.data) == ("scan.txt", None)
    for each in (from_file, from_bytes):
        assert each.media_type.endswith(f"/{kind}")
        assert base64.b64decode(encoded(each)) == content
    assert estimate_tokens(from_file) == estimate_tokens(from_bytes)


def test_bad_sources_are_named(tmp_path):
    (tmp_path / "notes.png").write_text("Notes on %PDF-1.7")
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "huge.pdf", "wb") as file:
        file.write(pdf(1))
        file.truncate(MAX_BYTES + 1)
    for source, message in [
        (tmp_path / "absent.png", "absent.png does not exist"),
        (tmp_path / "notes.png", "not a PNG"),
        (tmp_path / "pipe", "not a regular file"),
        (tmp_path, "not a regular file"),
        (tmp_path / "huge.pdf", "limit of 50 MB"),
        ("https://example.com/a.png", "not a URL"),
        (b"", "not a PNG"),
        (7, "not int"),
    ]:
        with pytest.raises(InputError, match=message):
            attach(source)


def test_a_file_is_read_when_it_is_needed(tmp_path):
    file = tmp_path / "a.pdf"
    file.write_bytes(pdf(1))
    attachment = attach(file)
    one_page = estimate_tokens(attachment)
    file.write_bytes(pdf(7))
    assert estimate_tokens(attachment) == 7 * one_page
    file.unlink()
    with pytest.raises(InputError, match="does not exist"):
        encoded(attachment)


def test_an_images_estimate_grows_with_its_pixels_up_to_a_cap():
    small, medium, large, huge = (estimate_tokens(attach(image(side, side))) for side in (8, 1000, 3000, 4000))
    assert small < medium < large == huge
    assert medium >= 1000 * 1000 / 750


def test_a_damaged_file_still_gets_a_cautious_estimate():
    assert estimate_tokens(attach(image()[:12])) >= estimate_tokens(attach(image(3000, 3000)))
    assert estimate_tokens(attach(b"%PDF-1.7\n" + bytes(100_000))) > estimate_tokens(attach(pdf(1)))
