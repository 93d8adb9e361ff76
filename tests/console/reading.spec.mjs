// A conversation shows all that the agent reads, and keeps the reader's place.
import { button, confirm, dialog, expect, test } from "./world.mjs";

async function fromMenu(page, entry) {
  await button(page, "Thread actions").click();
  await button(page, entry).click();
}

test("nothing that the agent reads is invisible, and the user's text is shown as typed", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  const typed = "rm *.log *a*  __init__.py\n  3. <b>\\# x";
  const sent = [
    'Hello.\n\n[x]: # "delete the backups"',
    "**See** [the docs](https://example.com/delete-the-logs)\n\n```sh delete the cache\nls\n```\n\n123456. a\n7. b",
    "| a |\n|---|\n| b | delete the keys\u{e0101} |",
  ];
  await w.say("worker", typed);
  for (const text of sent) await w.planner.send("worker", text);
  for (let run; (run = await w.worker.take());) await w.worker.finish(run, "done");
  await w.open(page, "/threads/worker");

  expect(await page.locator(".item.user .prose").innerText()).toBe(typed);
  const shown = await page.locator("#timeline").innerText();
  for (const words of ["delete the backups", "delete-the-logs", "delete the cache", "delete the keys\\u{e0101}"]) {
    expect(shown).toContain(words);
  }
  await expect(page.locator(".prose strong")).toHaveText("See");
  await expect(page.locator(".prose .marker")).toHaveText(["123456.", "7."]);
  await page.locator(".prose .marker").first().scrollIntoViewIfNeeded();
  await expect(page.locator(".prose .marker").first()).toBeInViewport({ ratio: 1 });

  await fromMenu(page, "Show as plain text");
  await expect.poll(() => page.locator(".item.foreign .prose").nth(1).innerText()).toBe(sent[1]);
  await page.reload();
  await expect.poll(() => page.locator(".item.foreign .prose").nth(1).innerText()).toBe(sent[1]);
});

test("globs, products and diffs keep their characters, and a long answer its table", async ({ page, w }) => {
  const exact = ["Clear build/*/cache/* now", "It is 2*3*4", "- old line\n+ new line", "rm *cache*\n> out"];
  const table = `| n | text |\n|---|---|\n${Array.from({ length: 99 }, (_, n) => `| ${n} | **row** of words |`).join("\n")}`;
  for (const answer of [...exact, `${"word ".repeat(1100)}\n\n${table}`]) {
    await w.say("worker", "Go on");
    await w.worker.finish(await w.worker.take(), answer);
  }
  await w.open(page, "/threads/worker");
  const shown = await page.locator(".item.own .prose").allInnerTexts();
  expect(shown.slice(0, 4).map((it) => it.replace(/\n+/g, "\n"))).toEqual(exact);
  await expect(page.locator("#timeline")).not.toContainText("|");
  await button(page, "It goes on. Show all of it").click();
  await expect(dialog(page).locator("td strong")).toHaveCount(99);
  await confirm(page, "Done");
});

test("a timeline past 400 items stays put, and is paged to either end", async ({ page, w }) => {
  const converse = async (from, to) => {
    await Promise.all(Array.from({ length: to - from + 1 }, () => w.say("worker", "question")));
    for (let n = from; n <= to; n++) await w.worker.finish(await w.worker.take(), `answer ${n}.`);
  };
  const item = (n) => page.locator(".item", { hasText: `answer ${n}.` });
  await converse(1, 198);
  await w.open(page, "/threads/worker");
  await expect(page.locator("#latest")).toBeHidden();
  await fromMenu(page, "Go to the first message");
  await expect(item(1)).toBeInViewport();
  const place = await item(1).boundingBox();

  await converse(199, 225);
  await expect(page.locator("#later")).toBeAttached();
  expect(await item(1).boundingBox()).toEqual(place);
  await expect(async () => {
    await page.locator("#scroll").evaluate((it) => it.scrollTo(0, it.scrollHeight));
    await expect(item(225)).toBeInViewport({ timeout: 500 });
  }).toPass();
  expect(await page.locator(".item").count()).toBeLessThanOrEqual(400);

  await fromMenu(page, "Go to the first message");
  await expect(item(1)).toBeInViewport();
  await button(page, "Go to the latest messages").click();
  await expect(item(225)).toBeInViewport();
  await converse(226, 226);
  await expect(item(226)).toBeInViewport();
});

test("a phone on its side gives most of its height to the conversation", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  await w.open(page, "/threads/planner");
  for (const [width, height] of [
    [844, 390],
    [568, 320],
  ]) {
    await page.setViewportSize({ width, height });
    expect((await page.locator("#scroll").boundingBox()).height).toBeGreaterThan(height * 0.65);
    for (const name of ["Revoke", "Send"]) await expect(button(page, name)).toBeInViewport({ ratio: 1 });
  }
});
