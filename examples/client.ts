// node client.js FACES: enrol a member from FACES/s1, then identify, edit, export and erase the member.
// It uses the client that openapi-generator's typescript-fetch writes to ./client.

import { readFileSync } from "node:fs";
import { Configuration, EnrolmentApi, IdentificationApi, ModelApi, PeopleApi, ResponseError } from "./client";

const configuration = new Configuration({
  basePath: process.env.KERNELFACE_URL,
  apiKey: process.env.KERNELFACE_API_KEY,
});
const enrolment = new EnrolmentApi(configuration);
const identification = new IdentificationApi(configuration);
const people = new PeopleApi(configuration);
const model = new ModelApi(configuration);
const gallery = "example";

function picture(path: string): Blob {
  return new Blob([readFileSync(`${process.argv[2]}/${path}`)]);
}

async function who(path: string): Promise<string> {
  try {
    const answer = await identification.identify({ gallery, image: picture(path) });
    return answer.externalId ?? "a stranger";
  } catch (error) {
    if (!(error instanceof ResponseError)) throw error;
    return `error: ${(await error.response.json()).code}`;
  }
}

async function main(): Promise<void> {
  const member = { gallery, externalId: "2026/17" };
  const images = [1, 2, 3, 4, 5].map((shot) => picture(`s1/${shot}.pgm`));
  const { enrolled } = await enrolment.enrol({ ...member, images });
  console.log(enrolled.length); // 5
  console.log(await who("s1/6.pgm")); // 2026/17
  console.log(await who("s3/1.pgm")); // a stranger

  const identityUpdate = { name: "s1", validUntil: "2099-12-31", metadata: { plan: "gold" } };
  const person = await people.updateIdentityByExternalId({ ...member, identityUpdate });
  console.log(person.name, person.metadata.plan); // s1 gold
  const zip = await people.exportIdentity({ gallery, identityId: person.id });
  console.log(zip.type); // application/zip
  const stricter = await model.setModel({ gallery, body: { recipe: "kfda", falseAcceptRate: 0.001 } });
  console.log(stricter.recipe, stricter.falseAcceptRate); // kfda 0.001

  await people.deleteIdentityByExternalId(member);
  console.log(await who("s1/6.pgm")); // error: empty_gallery
}

main();
