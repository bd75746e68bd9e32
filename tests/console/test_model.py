import pytest

from kernelface.recognition.model import RECIPES, parse_recipe
from tests.support.api import enrol

RATE = "Strangers who may be named, in %"


def test_the_figures_and_the_plot_are_the_models(console, people, expect):
    model = console.get("/model")
    held_out, plot = model["held_out"], console.page.locator(".plot")
    console.open("model")
    shares = [f"{held_out[name]:.1%}" for name in ("members_named", "strangers_named")]
    expect(console.page.locator(".statistics .value")).to_have_text([*shares, str(model["needs_photo_total"])])
    expect(console.page.locator(".statistics")).to_contain_text(f"Tried on {held_out['member_people']} people")
    expect(plot).to_be_hidden()
    console.unfold("Technical details")
    for series in ("members", "strangers"):
        drawn = plot.locator(f".{series} > span").evaluate_all("bins => bins.map((bin) => bin.children.length > 0)")
        assert drawn == [count > 0 for count in held_out["histogram"][series]]
    area, line = plot.bounding_box(), plot.locator(".threshold").bounding_box()
    position = model["threshold"] / held_out["histogram"]["edges"][-1]
    assert (line["x"] - area["x"]) / area["width"] == pytest.approx(position, abs=0.005)


def test_a_mislabelled_image_is_shown_beside_both_people_and_can_be_moved(console, people, orl, expect):
    enrol(console.client, "s6", [orl["s2"][6]], gallery=console.gallery, force=True)
    console.open("model")
    suspect = console.page.locator(".suspect")
    suspect.scroll_into_view_if_needed()
    expect(suspect.locator("figure:has(canvas)")).to_have_text(["Filed under s6", "This image", "Looks like s2"])
    console.press("Move to s2")
    console.press("Move", console.dialog)
    expect(console.page.get_by_text("No image passes for someone else.")).to_be_visible()
    assert [console.enrolled()[name] for name in ("s2", "s6")] == [6, 5]


def test_the_form_shows_the_kernels_own_fields_and_applies_them(console, people, expect):
    def field(label):
        return console.page.get_by_label(label, exact=True)

    console.open("model")
    console.unfold("Recipe")
    expect(field("Width")).to_be_visible()
    expect(field("Degree")).to_be_hidden()
    field(RATE).fill("5")
    field("Recipe").select_option("kpca")
    expect(field("Width")).to_be_hidden()
    field("Degree").fill("3")
    field("Components").fill("")
    console.press("Try this change")
    console.dialog.get_by_role("button", name="Apply").click()

    expect(console.toast).to_contain_text("kpca")
    wanted = parse_recipe({"recipe": "kpca", "degree": 3, "components": None, "false_accept_rate": 0.05})
    assert console.get("/model")["parameters"] == wanted.model_dump(exclude={"recipe"})


def test_every_recipes_untouched_form_gives_its_defaults(console, expect):
    console.open("model")
    console.unfold("Recipe")
    names = list(RECIPES)
    for name in names:
        console.page.get_by_label("Recipe", exact=True).select_option(name)
        with console.holding("**/model?*dry_run*") as held:
            console.press("Try this change")
        assert parse_recipe(held[0].request.post_data_json) == parse_recipe({"recipe": name})
        held[0].abort()
        expect(console.page.locator("[aria-busy]")).to_have_count(0)


def test_an_old_page_undoes_nothing_unseen(console, people, expect):
    console.open("model")
    console.unfold("Recipe")
    console.type("Width", "3")
    console.send("PUT", "/model", {"false_accept_rate": 0.001})
    console.press("Try this change")
    expect(console.dialog).to_contain_text("Someone has changed the model")
    console.send("PUT", "/model", {"recipe": "pca"})
    console.press("Apply")
    expect(console.page.locator(".alert:not(:empty)")).to_contain_text("nothing was applied")

    console.press("Try this change")
    expect(console.dialog.get_by_role("row", name="Recipe")).to_have_text("Recipepcakfda")
    console.press("Apply")
    expect(console.toast).to_contain_text("kfda")
    parameters = console.get("/model")["parameters"]
    assert (parameters["width"], parameters["false_accept_rate"]) == (3, 0.001)


def test_a_worse_recipe_is_questioned_and_its_refit_is_shown_on_returning(console, people, expect):
    console.open("model")
    console.unfold("Recipe")
    console.page.get_by_label("Recipe", exact=True).select_option("kpca")
    console.type("Components", "1")
    console.press("Try this change")
    expect(console.dialog).to_contain_text("This would name fewer members")
    assert console.get("/model")["recipe"] == "kfda"
    with console.holding("**/model?*if_revision*") as held:
        console.press("Apply anyway")

    console.go_to("People")
    expect(console.tiles).to_have_count(8)
    console.go_to("Model")
    expect(console.page.get_by_role("progressbar", name="Refit")).to_be_visible()
    held[0].continue_()
    expect(console.page.get_by_label("Recipe", exact=True)).to_have_value("kpca")
    expect(console.page.get_by_role("progressbar")).to_have_count(0)


def test_a_refit_that_someone_else_began_is_followed_to_its_end(console, people, expect):
    refitting = console.get("/model") | {"refit": {"done": 10, "total": 40}}
    console.page.route("**/model?*", lambda route: route.fulfill(json=refitting))
    console.open("model")
    expect(console.page.get_by_role("main")).to_contain_text("Refitting: 10 of 40 images")
    console.send("PUT", "/model", {"recipe": "pca"})
    console.page.unroute("**/model?*")
    expect(console.page.get_by_label("Recipe", exact=True)).to_have_value("pca")


def test_tuning_shows_its_trials(console, people, expect):
    console.open("model")
    console.unfold("Technical details")
    console.press("Tune")
    expect(console.page.get_by_text("Tested on 40 held-out images.")).to_be_visible()
    expect(console.page.get_by_role("row").filter(has_text="baseline")).to_contain_text("0.005")


def test_the_rate_is_typed_as_it_is_shown_and_a_lax_one_is_questioned(console, people, expect):
    console.open("model")
    expect(console.page.get_by_label(RATE)).to_have_value("1")
    console.type(RATE, "50")
    console.press("Try this change")
    expect(console.dialog).to_contain_text("About 1 in 2 strangers")
    console.press("Cancel")
    console.type(RATE, "0.7")
    console.press("Try this change")
    console.press("Apply")
    expect(console.toast).to_have_text(f"{console.gallery}: The change is applied.")
    assert console.get("/model")["false_accept_rate"] == 0.007


def test_a_bad_value_that_is_folded_away_is_shown(console, people, expect):
    console.open("model")
    console.unfold("Recipe")
    console.type("Width", "-1")
    console.unfold("Recipe")
    console.press("Try this change")
    expect(console.page.get_by_label("Width", exact=True)).to_be_focused()


def test_namesakes_who_look_alike_are_merged_under_the_chosen_number(console, people, orl, expect):
    twin = enrol(console.client, "s9", orl["s2"][5:], gallery=console.gallery).json()["identity"]["id"]
    console.send("PATCH", f"/identities/{people['s2']}", {"external_id": "1", "valid_until": "2040-01-31"})
    console.send("PATCH", f"/identities/{twin}", {"name": "s2", "external_id": "2", "valid_until": "2041-01-31"})
    console.open("model")
    pair = console.page.get_by_role("listitem").filter(has_text="s2 (1)").filter(has_text="s2 (2)")
    console.press("Merge", pair)
    days = console.dialog.get_by_role("row", name="Member until").get_by_role("cell")
    expect(days.last).to_have_text("Jan 31, 2041")
    assert sorted(days.all_inner_texts()[1:3]) == ["Jan 31, 2040", "Jan 31, 2041"]
    console.dialog.get_by_role("radio", name="2", exact=True).check()
    console.press("Merge anyway")
    expect(console.toast).to_contain_text("now one: s2 (2)")
    assert console.enrolled()["s2"] == 10


def test_a_look_alike_pair_gets_a_caution_and_is_dismissed_for_everyone(console, colleague, people, orl, expect):
    enrol(console.client, "twin", orl["s2"][5:], gallery=console.gallery)
    for driver in (console, colleague):
        driver.open("model")
    pair = console.page.get_by_label("People who look alike").get_by_role("listitem").filter(has_text="twin")
    console.press("Merge", pair.filter(has_text="s2"))
    expect(console.dialog).to_contain_text("Two different people can look alike")
    console.press("Different people", console.dialog)
    expect(pair.filter(has_text="s2")).to_have_count(0)
    colleague.page.reload()
    expect(colleague.page.get_by_text("No pair needs a look.")).to_be_visible()
    assert console.enrolled()["twin"] == 5
