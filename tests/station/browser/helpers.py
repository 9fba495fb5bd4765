from tests.station.helpers import encode_image


def create_upload(name, pixels):
    return {"name": name, "mimeType": "image/png", "buffer": encode_image(pixels)}


def drag_box(page, box):
    """Drag over `box`, in px of the 640 x 480 px image in the viewer."""
    page.locator(".stage").scroll_into_view_if_needed()
    stage = page.locator(".stage").bounding_box()
    x1, y1, x2, y2 = (value * stage["width"] / 640 + stage["xy"[axis % 2]] for axis, value in enumerate(box))
    page.mouse.move(x1, y1)
    page.mouse.down()
    page.mouse.move(x2, y2, steps=2)
    page.mouse.up()


def wait_for_review(page):
    page.locator('body[aria-busy="false"] #loupe[aria-busy="false"]').wait_for(state="attached")


def press_keys(page, *keys):
    for key in keys:
        wait_for_review(page)
        page.keyboard.press(key)
    wait_for_review(page)


def open_review(page, path):
    page.goto(path)
    wait_for_review(page)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def record_dialogs(page):
    """Accept every dialog from now on, and return the list to which their messages, or else types, are appended."""
    messages = []

    def accept_dialog(dialog):
        messages.append(dialog.message or dialog.type)
        dialog.accept()

    page.on("dialog", accept_dialog)
    return messages
