"""The baseline for /identify: FastAPI endpoints that read a multipart upload and do nothing."""

from fastapi import FastAPI, Request, UploadFile

from kernelface.server.http.forms import FileField, Form

app = FastAPI()
_FORM = Form("Empty", image=FileField("Ignored."))


@app.post("/stock")
async def stock(image: UploadFile) -> dict[str, int]:
    return {"size": len(await image.read())}


@app.post("/ours")
async def ours(request: Request) -> dict[str, int]:
    async with _FORM.read(request) as form:
        return {"size": len(form["image"][0].read())}
