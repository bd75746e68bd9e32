import pytest

from kernelface.recognition.recipes import RECIPES, parse_recipe
from tests.support.api import enrol


def test_the_figures_and_the_plot_are_the_models(console, people, expect):
    model = console.get("/model")
    held_out, plot = model["held_out"], console.page.locator(".plot")
    console.open("model")
    shares = [held_out[name] for name in ("rank1", "members_named", "strangers_named")]
    expect(console.page.locator(".statistics .value")).to_have_text([f"{share:.1%}" for share in shares])
    for series in ("members", "strangers"):
        drawn = plot.locator(f".{series} > span").evaluate_all("bins => bins.map((bin) => bin.children.length > 0)")
        assert drawn == [count > 0 for count in held_out["histogram"][series]]
    area, line = plot.bounding_box(), plot.locator(".threshold").bounding_box()
    position = model["threshold"] / held_out["histogram"]["edges"][-1]
    assert (line["x"] - area["x"]) / area["width"] == pytest.approx(position, abs=0.005)


def test_a_mislabelled_image_is_shown_and_can_be_removed(console, people, orl, expect):
    enrol(console.client, "s6", [orl["s2"][6]], gallery=console.gallery)
    console.open("model")
    expect(console.page.get_by_label("People who look alike")).to_contain_text("s6")
    console.press("Remove", console.page.get_by_role("listitem").filter(has_text="Filed under s6, but looks like s2"))
    console.press("Remove", console.dialog)
    expect(console.page.get_by_text("No image passes for someone else.")).to_be_visible()
    assert console.enrolled()["s6"] == 5


def test_the_form_shows_the_kernels_own_fields_and_applies_them(console, people, expect):
    def field(label):
        return console.page.get_by_label(label, exact=True)

    console.open("model")
    expect(field("Width")).to_be_visible()
    expect(field("Degree")).to_be_hidden()
    field("False accept rate").fill("0.05")
    field("Recipe").select_option("kpca")
    expect(field("Width")).to_be_hidden()
    field("Degree").fill("3")
    field("Components").fill("")
    console.press("Apply and refit")

    expect(console.page.locator("#toast")).to_contain_text("kpca")
    wanted = parse_recipe({"recipe": "kpca", "degree": 3, "components": None, "false_accept_rate": 0.05})
    assert console.get("/model")["parameters"] == wanted.model_dump(exclude={"recipe"})


def test_every_recipes_untouched_form_gives_its_defaults(console, expect):
    console.open("model")
    names = list(RECIPES)
    for name in names:
        console.page.get_by_label("Recipe", exact=True).select_option(name)
        with console.page.expect_request(lambda request: request.method == "PUT") as sent:
            console.press("Apply and refit")
        assert parse_recipe(sent.value.post_data_json) == parse_recipe({"recipe": name})
        expect(console.page.locator("[aria-busy]")).to_have_count(0)


def test_tuning_shows_its_trials(console, people, expect):
    console.open("model")
    console.press("Tune")
    expect(console.page.get_by_text("Tested on 40 held-out images.")).to_be_visible()
    expect(console.page.get_by_role("row").filter(has_text="baseline")).to_contain_text("0.005")
