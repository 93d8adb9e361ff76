// Takes a picture of one thread in T3 Code's own page. Reads {playwright, chromium, pairUrl, threadUrl, words, file}.
import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

const given = await json(process.stdin);
const { chromium } = createRequire(import.meta.url)(given.playwright);
const browser = await chromium.launch({ executablePath: given.chromium });
const page = await browser.newPage({ viewport: { width: 1180, height: 1040 } });
page.setDefaultTimeout(120_000);
// With loopback as its only network the browser calls itself offline, and T3's page would not connect.
await page.addInitScript("Object.defineProperty(navigator, 'onLine', { value: true })");
await page.goto(given.pairUrl);
await page.waitForURL((url) => !url.pathname.startsWith("/pair"));
await page.goto(given.threadUrl);
await page.getByText(given.words).waitFor();
const expand = page.getByText("Show full message");
if (await expand.count()) await expand.click();
await page.screenshot({ path: given.file, animations: "disabled" });
await browser.close();
