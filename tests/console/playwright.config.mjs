import { defineConfig } from "@playwright/test";

export default defineConfig({
  testMatch: "*.spec.mjs",
  reporter: "list",
  fullyParallel: true,
  workers: 2,
  timeout: 240_000,
  expect: { timeout: 20_000 },
  use: { launchOptions: { executablePath: process.env.CHROMIUM }, actionTimeout: 20_000 },
  projects: [
    // Hand-offs are tested at the harder width only.
    {
      name: "1280",
      testIgnore: ["board.spec.mjs", "handoffs.spec.mjs"],
      use: { viewport: { width: 1280, height: 800 } },
    },
    // These test nothing that depends on the screen.
    {
      name: "390",
      testIgnore: ["grants.spec.mjs", "links.spec.mjs", "writes.spec.mjs"],
      use: { viewport: { width: 390, height: 844 }, isMobile: true, hasTouch: true },
    },
  ],
});
