module.exports = class {
  id = () => "instant";
  callApi = async () => ({ output: "billing" });
};
