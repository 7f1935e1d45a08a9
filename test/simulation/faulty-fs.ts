import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { dirname } from "node:path";
import { DatabaseSync, StatementSync } from "node:sqlite";
import { Readable } from "node:stream";
import type { Machine } from "./machine.ts";
import { isSqliteFile } from "./page-cache.ts";
import { isInRealCall, realFs } from "./real-fs.ts";

/**
 * Routes each `fs` call on the state directory through the current machine's fault injection and page cache. The files
 * are real, syncs are simulated, and asynchronous calls wait in the virtual event loop, not the thread pool.
 */
export function installFileSystemHooks(getMachine: () => Machine): void {
  const wrappers = createSyncWrappers(getMachine);
  for (const [name, wrapper] of Object.entries(wrappers)) {
    fs[name] = (target, ...rest) =>
      (isSimulatedTarget(getMachine(), target) && !isInRealCall() ? wrapper : realFs[name])(target, ...rest);
  }
  installAsyncHooks(getMachine);
  installSqliteHooks(getMachine);
  syncBuiltinESMExports();
}

function isSimulatedTarget({ openFiles, root }: Machine, target): boolean {
  return openFiles.has(target) || String(target).startsWith(root);
}

function createSyncWrappers(getMachine: () => Machine) {
  const openSync = (path, flag = "r", mode?) => {
    const { pageCache, openFiles } = getMachine();
    const canCreate = !/^r/.test(flag) && !isSqliteFile(path);
    getMachine().beginStep(canCreate ? "open" : "read", path);
    const fd = realFs.openSync(path, flag, mode);
    const inode = pageCache.getInode(path) ?? (canCreate ? pageCache.createInode(path) : undefined);
    if (inode && /^w/.test(flag)) pageCache.write(inode, Buffer.alloc(0));
    openFiles.set(fd, { path, inode });
    return fd;
  };
  const closeSync = (fd) => {
    getMachine().openFiles.delete(fd);
    realFs.closeSync(fd);
  };
  const createWriteWrapper = (defaultFlag) => (target, content, options?) => {
    const { pageCache, openFiles, random } = getMachine();
    const fd = openFiles.has(target) ? target : openSync(target, options?.flag ?? defaultFlag, options?.mode);
    const { path, inode } = openFiles.get(fd);
    const bytes = Buffer.from(content);
    const writeBytes = (length) => {
      realFs.writeSync(fd, bytes, 0, length);
      if (inode) pageCache.write(inode, Buffer.concat([inode.data, bytes.subarray(0, length)]));
    };
    try {
      getMachine().beginStep("write", path, () =>
        writeBytes(random.pick(0, random.nextInteger(0, bytes.length), bytes.length && bytes.length - 1)),
      );
      writeBytes(bytes.length);
      if (options?.flush && inode) {
        getMachine().beginStep("sync", path, () => pageCache.failSync(inode));
        pageCache.beginSync(inode)();
      }
    } finally {
      if (fd !== target) closeSync(fd);
    }
  };
  const createRemoveWrapper = (name) => (path, options) => {
    getMachine().beginStep("remove", path);
    realFs[name](path, options);
    if (getMachine().pageCache.getInode(path)) getMachine().pageCache.updateLinks([path, undefined]);
  };
  const mkdirSync = (path, options) => {
    if (realFs.existsSync(path)) return undefined;
    const firstCreatedPath = mkdirSync(dirname(path), options) ?? path;
    getMachine().beginStep("mkdir", path);
    realFs.mkdirSync(path, options);
    getMachine().pageCache.createInode(path, true);
    return firstCreatedPath;
  };
  // `mtimeMs` follows the virtual clock, and `ino` is stable across a power cut.
  const createStatWrapper = (name) => (target, options) => {
    const stats = realFs[name](target, options);
    const inode = getMachine().openFiles.get(target)?.inode ?? getMachine().pageCache.getInode(target);
    return stats && inode ? Object.assign(stats, { ino: inode.ino, mtimeMs: inode.mtimeMs }) : stats;
  };
  return {
    ...{
      openSync,
      closeSync,
      mkdirSync,
      writeFileSync: createWriteWrapper("w"),
      appendFileSync: createWriteWrapper("a"),
    },
    ...{ unlinkSync: createRemoveWrapper("unlinkSync"), rmSync: createRemoveWrapper("rmSync") },
    ...{
      statSync: createStatWrapper("statSync"),
      lstatSync: createStatWrapper("lstatSync"),
      fstatSync: createStatWrapper("fstatSync"),
    },
    ftruncateSync(fd, length) {
      const { path, inode } = getMachine().openFiles.get(fd);
      getMachine().beginStep("write", path);
      realFs.ftruncateSync(fd, length);
      if (inode) getMachine().pageCache.write(inode, inode.data.subarray(0, length));
    },
    copyFileSync: (sourcePath, targetPath) => createWriteWrapper("w")(targetPath, realFs.readFileSync(sourcePath)),
    // The storage calls `writeSync` only to rewrite bytes that the file already contains.
    writeSync(fd, bytes, offset, length, position) {
      const { path, inode } = getMachine().openFiles.get(fd);
      if (inode) getMachine().beginStep("write", path);
      const bytesWritten = realFs.writeSync(fd, bytes, offset, length, position);
      if (inode) getMachine().pageCache.rewriteRange(inode, position, position + bytesWritten);
      return bytesWritten;
    },
    readFileSync(path, options) {
      getMachine().beginStep("read", path);
      return realFs.readFileSync(path, options);
    },
    renameSync(sourcePath, targetPath) {
      getMachine().beginStep("rename", `${sourcePath} ${targetPath}`);
      realFs.renameSync(sourcePath, targetPath);
      getMachine().pageCache.updateLinks(
        [targetPath, getMachine().pageCache.getInode(sourcePath)],
        [sourcePath, undefined],
      );
    },
    linkSync(sourcePath, targetPath) {
      getMachine().beginStep("link", targetPath);
      realFs.linkSync(sourcePath, targetPath);
      getMachine().pageCache.updateLinks([targetPath, getMachine().pageCache.getInode(sourcePath)]);
    },
  };
}

function installAsyncHooks(getMachine: () => Machine): void {
  const wrapWithLatency =
    (operation) =>
    async (...args) => {
      const { loop, random } = getMachine();
      await loop.sleep(random.nextBoolean(0.01) ? 300 : random.nextInteger(0, 3));
      return operation(...args);
    };
  const syncFile = (fd) => {
    const { openFiles, pageCache, wal } = getMachine();
    if (!openFiles.has(fd)) return Promise.resolve();
    const { path, inode } = openFiles.get(fd);
    const completeSync = inode ? pageCache.beginSync(inode) : wal.beginSync();
    return wrapWithLatency(() => {
      getMachine().beginStep("sync", path, () => inode && pageCache.failSync(inode));
      completeSync();
    })();
  };
  const open = wrapWithLatency((path, flag, mode) => {
    const fd = fs.openSync(path, flag, mode);
    const close = async () => fs.closeSync(fd);
    return {
      fd,
      read: wrapWithLatency((buffer, ...readArgs) => ({ buffer, bytesRead: realFs.readSync(fd, buffer, ...readArgs) })),
      datasync: () => syncFile(fd),
      close,
      [Symbol.asyncDispose]: close,
    };
  });
  const writeFile = async ({ fd }, content) => {
    for await (const chunk of content[Symbol.asyncIterator] ? content : [content])
      await wrapWithLatency(fs.appendFileSync)(fd, chunk);
  };
  const readdir = wrapWithLatency((path, options) =>
    realFs.readdirSync(path, options).sort((a, b) => ((a.name ?? a) < (b.name ?? b) ? -1 : 1)),
  );
  fs.fsync = fs.fdatasync = (fd, callback) => void syncFile(fd).then(() => callback(null), callback);
  fs.createReadStream = (path, { start = 0, end = Number.POSITIVE_INFINITY } = {}) =>
    Readable.from([fs.readFileSync(path).subarray(start, end + 1)]);
  const wrappers = {
    ...{ open, writeFile, readdir, opendir: (path) => readdir(path, { withFileTypes: true }) },
    ...{
      rm: wrapWithLatency(fs.rmSync),
      unlink: wrapWithLatency(fs.unlinkSync),
      stat: wrapWithLatency(fs.statSync),
      readFile: wrapWithLatency(fs.readFileSync),
    },
    async appendFile(path, text, { flag = "a", mode, flush } = {}) {
      const file = await open(path, flag, mode);
      await writeFile(file, text)
        .then(() => flush && file.datasync())
        .finally(file.close);
    },
  };
  for (const [name, wrapper] of Object.entries(wrappers)) {
    const originalFunction = fs.promises[name];
    fs.promises[name] = (target, ...rest) =>
      (isSimulatedTarget(getMachine(), target.fd ?? target) ? wrapper : originalFunction)(target, ...rest);
  }
}

function installSqliteHooks(getMachine: () => Machine): void {
  const { exec } = DatabaseSync.prototype;
  const { run } = StatementSync.prototype;
  DatabaseSync.prototype.exec = function (sql) {
    getMachine().databases.add(this);
    if (sql.includes("COMMIT")) getMachine().beginStep("commit", "a migration");
    return exec.call(this, sql);
  };
  StatementSync.prototype.run = function (...args) {
    if (this.sourceSQL === "COMMIT") getMachine().beginStep("commit", "the journal");
    return run.apply(this, args);
  };
}
