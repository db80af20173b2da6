// node scenarios.js NAME FACTS: drives snag dap with Microsoft's test client. FACTS is JSON from test_dap.py.
const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { DebugClient } = require('@vscode/debugadapter-testsupport');

const LONGEST_INSTRUCTION = 15;
const facts = JSON.parse(process.argv[3]);
const dap = new DebugClient(facts.snag, 'dap', 'snag', {}, true);
dap.defaultTimeout = facts.timeout * 1000;

const tell = (line) => fs.writeFileSync(`/proc/${facts.pid}/fd/0`, `${line}\n`);
const top = async (threadId) => (await dap.stackTraceRequest({ threadId })).body.stackFrames[0];

async function after(action, name = 'stopped') {
    const [event] = await Promise.all([dap.waitForEvent(name), action()]);
    return event.body;
}

async function untilState(pid, state) {
    while (!fs.readFileSync(`/proc/${pid}/stat`, 'utf8').includes(`) ${state} `)) await sleep(10);
}

async function variables(variablesReference) {
    const { body } = await dap.variablesRequest({ variablesReference });
    return Object.fromEntries(body.variables.map((one) => [one.name, one]));
}

async function scopes(frameId) {
    const { body } = await dap.scopesRequest({ frameId });
    return Object.fromEntries(body.scopes.map((one) => [one.name, one.variablesReference]));
}

function gatherOutput() {
    const output = { stdout: '', stderr: '' };
    dap.on('output', ({ body }) => (output[body.category] += body.output));
    return output;
}

const scenarios = {
    async attach() {
        await after(() => dap.attachRequest(facts.attach), 'initialized');
        const wish = { breakpoints: [{ name: 'price', condition: 'count == 3' }] };
        const [breakpoint] = (await dap.setFunctionBreakpointsRequest(wish)).body.breakpoints;
        assert.ok(breakpoint.verified);
        await dap.configurationDoneRequest();
        const stop = await after(() => tell('order 1\norder 3'));
        assert.deepEqual([stop.reason, stop.hitBreakpointIds], ['function breakpoint', [breakpoint.id]]);
        const { threadId } = stop;
        assert.deepEqual((await dap.threadsRequest()).body.threads.map((one) => one.id), [facts.pid]);

        const frames = (await dap.stackTraceRequest({ threadId })).body.stackFrames;
        assert.deepEqual(frames.slice(0, 4).map((one) => one.name), ['price', 'serve', 'obey', 'main']);
        assert.equal(frames[0].source.path, facts.source);
        const page = (await dap.stackTraceRequest({ threadId, startFrame: 1, levels: 2 })).body;
        assert.deepEqual([page.stackFrames.map((one) => one.name), page.totalFrames],
            [['serve', 'obey'], frames.length]);

        const { Arguments, Registers } = await scopes(frames[0].id);
        const { count, order } = await variables(Arguments);
        assert.deepEqual([count.value, count.type, count.variablesReference], ['3', 'int', 0]);
        const members = await variables(order.variablesReference);
        assert.deepEqual([members.item.value, members.size.value], ['"tea"', 'LARGE']);
        assert.equal((await variables(members.shelves.variablesReference))['[2]'].value, '6');
        assert.equal((await variables(members.next.variablesReference)).item.value, '"jam"');
        assert.equal((await variables(Registers)).rip.value, frames[0].instructionPointerReference);
        assert.equal((await variables((await scopes(frames[1].id)).Locals)).spare.type, 'struct order');

        await dap.setVariableRequest({ variablesReference: order.variablesReference, name: 'cost', value: '20' });
        assert.equal((await variables(order.variablesReference)).cost.value, '20');
        const set = await dap.setVariableRequest({ variablesReference: Arguments, name: 'count', value: '5' });
        assert.equal(set.body.value, '5');
        const product = await dap.evaluateRequest({ expression: 'order->cost * count', frameId: frames[0].id });
        assert.equal(product.body.result, '100');

        assert.equal((await after(() => dap.nextRequest({ threadId }))).reason, 'step');
        assert.equal((await top(threadId)).line, frames[0].line + 1);
        await assert.rejects(variables(Arguments), /has not run since/);
        await dap.disconnectRequest();
    },

    async launch() {
        const output = gatherOutput();
        const args = ['order 2', 'getenv COLOUR', 'exit 3'];
        const launch = { program: facts.program, args, cwd: '/', env: { COLOUR: 'grün' } };
        await dap.hitBreakpoint(launch, { path: facts.source, line: facts.afterLoop });
        const [{ id: threadId }] = (await dap.threadsRequest()).body.threads;
        await after(() => dap.stepInRequest({ threadId }));
        assert.equal((await top(threadId)).name, 'tax');
        await after(() => dap.stepOutRequest({ threadId }));
        const before = await top(threadId);
        await after(() => dap.nextRequest({ threadId, granularity: 'instruction' }));
        const now = await top(threadId);
        assert.deepEqual([before.name, before.line], ['price', facts.afterLoop]);
        const distance = BigInt(now.instructionPointerReference) - BigInt(before.instructionPointerReference);
        assert.ok(distance > 0 && distance <= LONGEST_INSTRUCTION);
        const [exit] = await Promise.all([
            after(() => dap.continueRequest({ threadId }), 'exited'),
            dap.waitForEvent('terminated'),
        ]);
        assert.equal(exit.exitCode, 3);
        assert.deepEqual(output, { stdout: 'open\ntotal 22\n', stderr: 'grün in /\n' });
        await dap.disconnectRequest();
    },

    async entry() {
        await dap.launchRequest({ program: facts.program, args: ['wait'], stopOnEntry: true });
        const { reason, threadId } = await after(() => dap.configurationDoneRequest());
        assert.deepEqual([reason, (await top(threadId)).name], ['entry', 'main']);
        await after(() => dap.continueRequest({ threadId, singleThread: true }), 'output');
        await assert.rejects(top(threadId), /running/);
        assert.equal((await after(() => dap.pauseRequest({ threadId }))).reason, 'pause');
        await dap.disconnectRequest();
        console.log(threadId);
    },

    async neovim() {
        await dap.initializeRequest({ adapterID: 'snag', clientID: 'neovim', pathFormat: 'path' });
        await dap.attachRequest({ pid: facts.pid });
        await dap.setFunctionBreakpointsRequest({ breakpoints: [{ name: 'tax' }] });
        await dap.configurationDoneRequest();
        const stopped = [];
        dap.on('stopped', ({ body }) => stopped.push(body.threadId));
        tell('crowd 2');
        while (stopped.length < 2) await sleep(10);
        assert.equal((await dap.continueRequest({ threadId: stopped[1] })).body.allThreadsContinued, false);
        assert.equal((await top(stopped[0])).name, 'tax');
        await dap.disconnectRequest();
    },

    async breakpoints() {
        const source = { path: '/my work/orders.c' };
        const sourceMap = { '/elsewhere': '/my', [path.dirname(facts.source)]: '/my work/' };
        await dap.attachRequest({ processId: String(facts.pid), sourceMap });
        await dap.configurationDoneRequest();
        const second = { line: facts.afterLoop, hitCondition: '2' };
        const wishes = [second, { line: facts.afterLoop, condition: '(' }, { line: 1, hitCondition: 'odd' }];
        const set = async (breakpoints) => (await dap.setBreakpointsRequest({ source, breakpoints })).body.breakpoints;
        const first = await set(wishes);
        assert.deepEqual(first.map((one) => one.reason), [undefined, 'failed', 'failed']);
        assert.equal((await set([second]))[0].id, first[0].id);
        const { threadId } = await after(() => tell('order 1\norder 2\norder 3'));
        const { id: frameId, source: shown } = await top(threadId);
        assert.equal(shown.path, source.path);
        assert.equal((await dap.evaluateRequest({ expression: 'count', frameId })).body.result, '2');
        await set([]);

        const [pending] = (await dap.setFunctionBreakpointsRequest({ breakpoints: [{ name: 'discount' }] })).body
            .breakpoints;
        assert.deepEqual([pending.verified, pending.reason], [false, 'pending']);
        await dap.continueRequest({ threadId });
        const { breakpoint } = await after(() => tell(`load ${facts.plugin}`), 'breakpoint');
        assert.deepEqual([breakpoint.id, breakpoint.verified], [pending.id, true]);
        assert.deepEqual((await after(() => tell(`call ${facts.plugin}`))).hitBreakpointIds, [pending.id]);
        await dap.disconnectRequest();
    },

    async configuration() {
        const { request, ...settings } = facts.configuration;
        await dap.send(request, settings);
        await dap.setFunctionBreakpointsRequest({ breakpoints: [{ name: 'price' }] });
        const { threadId } = await after(() => dap.configurationDoneRequest().then(() => tell('order 1')));
        assert.equal((await top(threadId)).name, 'price');
        await dap.disconnectRequest();
    },

    async missed() {
        await dap.attachRequest({ socket: 'snag.sock' });
        await dap.setFunctionBreakpointsRequest({ breakpoints: [{ name: 'price' }] });
        await dap.configurationDoneRequest();
        const messages = [];
        dap.on('output', ({ body }) => messages.push(`${body.category} ${body.output}`));
        process.kill(facts.server, 'SIGSTOP');
        await untilState(facts.server, 'T');
        tell('order 1\norder 2\nexit 0');
        await untilState(facts.pid, 'Z');
        await after(() => process.kill(facts.server, 'SIGCONT'), 'terminated');
        assert.match(messages.join(''), /^important snag: missed 2 stops: .*\n$/);
    },

    async crash() {
        await dap.launchRequest({ program: facts.incidents, args: ['crash'] });
        const { reason, text, threadId } = await after(() => dap.configurationDoneRequest());
        const frame = await top(threadId);
        assert.deepEqual([reason, text, frame.name], ['exception', 'SIGSEGV', 'crash_at']);
        assert.match((await dap.exceptionInfoRequest({ threadId })).body.description, /address = 0x10/);
        assert.equal((await variables((await scopes(frame.id)).Locals)).doubled.value, '42');
        assert.equal((await after(() => dap.continueRequest({ threadId }), 'exited')).exitCode, 139);
    },

    async data() {
        const output = gatherOutput();
        output.console = '';
        await dap.attachRequest({ pid: facts.pid });
        const breakpoints = [{ line: facts.inLoop, logMessage: 'turn {i} of {count}' }, { line: facts.afterLoop }];
        await dap.setBreakpointsRequest({ source: { path: facts.source }, breakpoints });
        await dap.configurationDoneRequest();
        assert.equal((await dap.evaluateRequest({ expression: 'orders_served' })).body.result, '0');
        const { threadId } = await after(() => tell('order 2'));
        assert.equal(output.console, 'turn 0 of 2\nturn 1 of 2\n');

        const { Locals, Arguments } = await scopes((await top(threadId)).id);
        const ask = async (what) => (await dap.dataBreakpointInfoRequest(what)).body;
        const order = (await variables(Arguments)).order.variablesReference;
        assert.equal((await ask({ variablesReference: order, name: 'shelves' })).dataId, null);
        const watch = async (what) =>
            (await dap.setDataBreakpointsRequest({ breakpoints: [await ask(what)] })).body.breakpoints[0];
        for (const [what, description] of [
            [{ variablesReference: Locals, name: 'total' }, 'old = 20, new = 22'],
            [{ name: 'orders_served' }, 'old = 0, new = 1'],
        ]) {
            const { id, verified } = await watch(what);
            const stop = await after(() => dap.continueRequest({ threadId }));
            assert.deepEqual([verified, stop.reason, stop.description], [true, 'data breakpoint', description]);
            assert.deepEqual(stop.hitBreakpointIds, [id]);
        }
        await dap.disconnectRequest();
    },

    async refusals() {
        await assert.rejects(dap.threadsRequest(), /launch or attach first/);
        await assert.rejects(dap.customRequest('restartFrame'), /no request 'restartFrame'/);
        await assert.rejects(dap.launchRequest({ program: '/no/such/program' }), /no\/such\/program/);
        await assert.rejects(dap.launchRequest({ program: facts.program, args: [1] }), /must be strings/);
        await assert.rejects(dap.attachRequest({}), /"pid"/);
        await dap.attachRequest({ pid: facts.pid });
        await assert.rejects(dap.attachRequest({ pid: facts.pid }), /already/);
        await assert.rejects(dap.nextRequest({ threadId: facts.pid }), /running/);
        await assert.rejects(dap.scopesRequest({ frameId: 12345 }), /frameId/);
        await dap.disconnectRequest();
    },
};

(async () => {
    await dap.start();
    assert.ok((await dap.initializeRequest()).body.supportsFunctionBreakpoints);
    await scenarios[process.argv[2]]();
    process.exit(0);
})().catch((error) => {
    console.error(error);
    process.exit(1);
});
