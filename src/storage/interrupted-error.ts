import { TidemarkError } from "../platform/error.ts";

/** The database connection was lost, or another process took over. The work resumes from the stored state. */
export class StorageInterruptedError extends TidemarkError {
  constructor(message: string, options?: ErrorOptions) {
    super("storage_failed", message, options);
  }
}
