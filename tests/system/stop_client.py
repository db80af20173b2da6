"""The service's client, for tests that stop threads."""

from service_client import Client, ServiceError, bindings, python_value


class Debugger(Client):
    """A client that remembers the thread that stopped last."""

    def add(self, probe, **fields):
        return self.call("AddBreakpoint", probe=probe, mustResolve=True, **fields).breakpoint.breakpointId

    def stopped(self, event):
        self.thread, self.top = event.invocation, event.invocation.frames[0]
        return event

    def hit(self):
        return self.stopped(self.event("BreakpointHit"))

    def on_thread(self, call, **fields):
        return self.call(call, invocationId=self.thread.invocationId, **fields)

    def begin_step(self, mode, **fields):
        self.on_thread("StepInvocation", mode=getattr(bindings().StepMode, mode), **fields)

    def end_step(self):
        event = self.event("StepCompleted")
        if event.status:
            raise ServiceError(event.status)
        return self.stopped(event)

    def step(self, mode, **fields):
        self.begin_step(mode, **fields)
        return self.end_step()

    def read(self, expression, frame=0):
        return python_value(self.on_thread("Evaluate", expression=expression, frameIndex=frame).value)

    def set(self, name, value, frame=0):
        return python_value(self.on_thread("SetInvocationLocal", name=name, value=str(value), frameIndex=frame).value)

    def suspend(self):
        self.thread = self.call("SuspendInvocations").invocations[0]

    def resume(self):
        self.call("ResumeInvocations", invocationIds=[self.thread.invocationId])
