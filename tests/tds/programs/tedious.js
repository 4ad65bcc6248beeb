// Prints one line for each thing that it checks. The arguments are a port, a password and a certificate.
const { Connection, Request, TYPES } = require("tedious");
const [port, password, certificate] = process.argv.slice(2);
const ca = require("fs").readFileSync(certificate);

const settle = (resolve, reject) => (error, value) => (error ? reject(error) : resolve(value));
const promised = (start) => new Promise((resolve, reject) => start(settle(resolve, reject)));

async function open(encrypt) {
  const connection = new Connection({
    server: "localhost",
    authentication: { type: "default", options: { userName: "admin", password } },
    options: { port: Number(port), encrypt, cryptoCredentialsDetails: { ca }, textsize: 8192 },
  });
  await promised((done) => connection.connect(done));
  return connection;
}

function run(connection, text, prepare = () => {}, how = "execSql") {
  const found = [];
  return promised((done) => {
    const request = new Request(text, (error) => done(error, found));
    request.on("row", (columns) => found.push(...columns.map((column) => column.value)));
    request.on("returnValue", (name, value) => found.push(value));
    prepare(request);
    connection[how](request);
  });
}

async function check(encrypt) {
  const db = await open(encrypt);
  const [dialog] = await run(db, "BEGIN DIALOG @h FROM SERVICE shop TO SERVICE 'billing'", (request) =>
    request.addOutputParameter("h", TYPES.UniqueIdentifier),
  );
  for (const [text, end] of [["lost", "rollbackTransaction"], ["żółw", "commitTransaction"]]) {
    await promised((done) => db.beginTransaction(done));
    await run(db, "SEND ON CONVERSATION @h (@body)", (request) => {
      request.addParameter("h", TYPES.UniqueIdentifier, dialog);
      request.addParameter("body", TYPES.NVarChar, text);
    });
    await promised((done) => db[end](done));
  }
  const received = await run(db, "RECEIVE CAST(message_body AS nvarchar(max)) FROM billing");
  setTimeout(() => db.cancel(), 100);
  const cancelled = await run(db, "WAITFOR (RECEIVE * FROM billing)").catch((error) => error.code);
  const failed = await run(db, "SELECT 1 / 0").catch((error) => error.number);
  await promised((done) => db.reset(done));
  const typed = await run(db, "SELECT 1.25, CAST('2031-03-04 05:06:07 +09:00' AS datetimeoffset), CAST(3 AS sql_variant)");
  console.log(JSON.stringify([received, cancelled, failed, typed]));
  db.close();
}

(async () => {
  for (const encrypt of [false, true, "strict"]) await check(encrypt);
})();
