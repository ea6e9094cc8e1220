import { defineConfig } from 'vitest/config'

const common = {
  setupFiles: 'test/support/clean-up.ts',
  testTimeout: 60_000,
  hookTimeout: 120_000,
  expect: { poll: { timeout: 10_000, interval: 10 } },
}

export default defineConfig({
  test: {
    maxWorkers: 2,
    projects: [
      {
        test: {
          ...common,
          name: 'quick',
          include: ['test/**/*.test.ts'],
          exclude: ['test/full/**'],
          globalSetup: 'test/support/install-quick.ts',
        },
      },
      {
        test: {
          ...common,
          name: 'full',
          include: ['test/full/**/*.test.ts'],
          globalSetup: 'test/support/install-full.ts',
        },
      },
    ],
  },
})
