// Paints strips of the timeline pixel by pixel. Where a column holds several regions, each gets its share of the height.

import { COLOURS, channels, css, DIMMED, EMPTY } from "report/colours";

/** What is lit gets at least this much of a column, so that a filter finds the shortest call. */
const LEAST_LIT = 0.35;
const HATCH_PERIOD = 7;
const HATCH_WIDTH = 2;

export class Painter {
  constructor(context) {
    this.context = context;
    this.image = context.createImageData(context.canvas.width, context.canvas.height);
    this.pixels = new Uint32Array(this.image.data.buffer);
    this.palette = Float64Array.from(COLOURS.flatMap((name) => channels(css(name))));
    /** Of the present column, by colour. */
    this.weights = new Float64Array(COLOURS.length);
    this.untraced = 0;
  }

  begin([from, to], isFocused) {
    Object.assign(this, { from, to, isFocused, scale: this.image.width / (to - from) });
    this.pixels.fill(0);
  }

  finish() {
    this.context.putImageData(this.image, 0, 0);
  }

  /** `colours` is by stack. */
  strip(lane, colours, top, height) {
    const { edges, states } = lane;
    const { from, to, scale } = this;
    const width = this.image.width;
    let column = 0;
    for (let cell = lane.cellAfter(from); cell < states.length && edges[cell] < to; cell++) {
      const end = Math.min((edges[cell + 1] - from) * scale, width);
      for (let x = Math.max((edges[cell] - from) * scale, 0); x < end; ) {
        if (x >= column + 1) {
          this.flush(column, 1, top, height);
          column = Math.floor(x);
        }
        const whole = x === column ? Math.floor(end - x) : 0;
        const next = whole > 1 ? x + whole : Math.min(end, column + 1);
        this.weigh(lane, cell, colours, Math.min(next - x, 1));
        if (whole > 1) {
          this.flush(column, whole, top, height);
          column = next;
        }
        x = next;
      }
    }
    if (column < width) this.flush(column, 1, top, height);
  }

  weigh({ states, firsts, merged, shares }, cell, colours, width) {
    let own = width;
    for (let part = firsts[cell]; part < firsts[cell + 1]; part++) {
      const weight = (width * shares[part]) / 1000;
      this.weights[colours[merged[part] >> 1]] += weight;
      this.untraced += weight * (merged[part] & 1);
      own -= weight;
    }
    this.weights[colours[states[cell] >> 1]] += Math.max(own, 0);
    this.untraced += own * (states[cell] & 1);
  }

  /** Shrinks what is not lit, if need be. Returns the sum of all weights. */
  balance() {
    const weights = this.weights;
    let lit = 0;
    for (let colour = DIMMED + 1; colour < weights.length; colour++) lit += weights[colour];
    const unlit = weights[EMPTY] + weights[DIMMED];
    const factor = this.isFocused && lit > 0 ? Math.min(1, (lit / LEAST_LIT - lit) / unlit) : 1;
    weights[EMPTY] *= factor;
    weights[DIMMED] *= factor;
    return lit + unlit * factor;
  }

  /** Paints `count` columns alike, and starts a new one. */
  flush(left, count, top, height) {
    const { weights, palette, pixels } = this;
    const { width, height: bottom } = this.image;
    const slice = this.balance() / height;
    const isHatched = this.untraced > 0.5;
    for (let y = top, colour = 0; y < top + height && slice > 0; y++) {
      let [red, green, blue, needed] = [0.5, 0.5, 0.5, 1];
      while (colour < weights.length) {
        const taken = Math.min(needed, weights[colour] / slice);
        red += taken * palette[3 * colour];
        green += taken * palette[3 * colour + 1];
        blue += taken * palette[3 * colour + 2];
        weights[colour] -= taken * slice;
        needed -= taken;
        if (needed < 1e-6) break;
        colour++;
      }
      if (y < 0 || y >= bottom) continue;
      const pixel = (255 << 24) | (blue << 16) | (green << 8) | red;
      for (let x = left; x < left + count; x++) {
        pixels[y * width + x] = isHatched && (x + y) % HATCH_PERIOD < HATCH_WIDTH ? 0 : pixel;
      }
    }
    weights.fill(0);
    this.untraced = 0;
  }
}
