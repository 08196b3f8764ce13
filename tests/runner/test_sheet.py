"""The contact sheet that `run --sheet` writes."""

from pathlib import Path

import pytest

import cbench
from cbench.runner.sheet import is_sheet, render_gallery

MARKUP = "<img src=x onerror=alert(1)></td><script>document.title=1</script>&amp"


def test_sheet_shows_frames_and_hits_and_escapes_markup(shots, tmp_path, browser_page):
    shots.concepts = ("boat", "car", MARKUP, "water")
    data_directory = shots.write_directory(tmp_path / "<b>data")
    stored_run = cbench.run(
        "rif", sheet="sheet.html", data=data_directory, params={"detector": "prior"}
    )
    requested_urls = []
    browser_page.on("request", lambda request: requested_urls.append(request.url))
    sheet_url = Path("sheet.html").absolute().as_uri()
    browser_page.goto(sheet_url)

    assert (
        browser_page.title()
        == browser_page.inner_text("h1")
        == "rif on <b>data, test, detector=prior"
    )
    assert browser_page.locator("tbody tr").count() == stored_run.result.queries
    hit_count = browser_page.locator("td.hit").count()
    miss_count = browser_page.locator("td.miss").count()
    assert hit_count + miss_count == 6 * stored_run.result.queries
    assert hit_count / (hit_count + miss_count) == pytest.approx(stored_run.metrics["precision@6"])
    assert MARKUP in browser_page.locator("dd").first.inner_text()
    assert MARKUP in browser_page.locator(".hit .concepts").first.inner_text()
    assert browser_page.locator("script, img:not([src^='data:'])").count() == 0
    assert set(browser_page.evaluate("[...document.images].map(image => image.naturalWidth)")) == {
        32
    }
    assert [url for url in requested_urls if not url.startswith("data:")] == [sheet_url]


def test_sheet_without_images_or_concepts_labels_every_result_as_hit_or_miss(run_learner):
    run_learner("random", sheet="sheet.html")
    assert Path("sheet.html").read_text("utf-8").count("<b>") == 6 * 20


def test_sheet_path_must_have_an_html_suffix(run_learner, data_directory):
    with pytest.raises(cbench.CbenchError, match=r"ends in \.html"):
        run_learner("random", sheet=data_directory / "relevance_val.csv")


def test_gallery_escapes_its_title_headers_and_ids():
    document = render_gallery(MARKUP, [(MARKUP, MARKUP, None)]).decode()
    assert "<script>" not in document
    assert document.count("&lt;script&gt;document.title=1&lt;/script&gt;&amp;amp") == 4


def test_current_and_version_0_4_pages_are_recognised_as_previous_output(run_learner):
    run_learner("random", sheet="sheet.html")
    Path("gallery.html").write_bytes(render_gallery("title", []))
    Path("old.html").write_bytes(
        b'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        b'<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        b"img-src data:; style-src 'unsafe-inline'\">\n<title>rif on demo, test</title>\n"
    )
    Path("unrelated.html").write_bytes(b'<!doctype html>\n<html lang="en">\n<title>Notes</title>\n')
    assert is_sheet(Path("sheet.html"))
    assert is_sheet(Path("gallery.html"))
    assert is_sheet(Path("old.html"))
    assert not is_sheet(Path("unrelated.html"))
