import pytest
from playwright.sync_api import expect

from schemas.formats.metrics import ReplyRecord
from tests.browser.layout import list_overflowing_elements
from tests.evaluation.test_report import create_metrics
from trainer.evaluation import report


@pytest.mark.parametrize("width", [390, 820, 1280])
def test_every_table_cell_fits_the_viewport(page, width):
    name, text = "runs/" + "glimpse_k10_" * 8, "No" * 80
    record = ReplyRecord(prompt=f"Tea?\x1e{text}", response=text, replies={name: {"sample": text}})
    page.set_viewport_size({"width": width, "height": 700})
    page.set_content(report.render_page(create_metrics({name: [text], "base": ["Why?"]}), [record]))
    expect(page.locator('td[data-label="Copying"]').first).to_be_visible()
    assert list_overflowing_elements(page) == []
