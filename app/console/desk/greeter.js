// Decide, look by look, what the desk says. It knows nothing of the page, the camera or the server.

const LOOKS_KEPT = 6;
const LOOKS_TO_AGREE = 2;
const LOOKS_TO_GIVE_UP = 4;
const LOOKS_TO_LEAVE = 2;

/**
 * A stranger who waits is tried many times, and each try has its small chance of a name. So a name needs two looks,
 * and most of the recent ones.
 */
export class Greeter {
  #recent = []; // each clear look's person id, or null
  #empty = 0;
  #greeted = null;

  /**
   * `face` is the largest face or null, and `trouble` what `troubleWith` says of it. Gives "arrived" once for a person,
   * then "staying"; or "idle", "looking", "unknown" or the trouble.
   */
  see(face, trouble) {
    if (!face) return this.#seeNobody(trouble);
    this.#empty = 0;
    const id = face.identity_id;
    if (id && id === this.#greeted) {
      this.#recent = [];
      return "staying";
    }
    // Someone far off is only passing, whoever they are.
    if (trouble === "small" || (trouble && !id)) return trouble;
    this.#recent = [...this.#recent, id].slice(-LOOKS_KEPT);
    const agreeing = this.#recent.filter((one) => one === id).length;
    if (id && agreeing >= LOOKS_TO_AGREE && 2 * agreeing > this.#recent.length) {
      [this.#greeted, this.#recent] = [id, []];
      return "arrived";
    }
    if (id || agreeing < LOOKS_TO_GIVE_UP) return "looking";
    this.#greeted = null;
    return "unknown";
  }

  #seeNobody(trouble) {
    this.#empty++;
    if (this.isAlone) this.forget();
    return trouble ?? "idle";
  }

  get isAlone() {
    return this.#empty >= LOOKS_TO_LEAVE;
  }

  forget() {
    [this.#greeted, this.#recent] = [null, []];
  }
}
